# ARLArena's Sokoban, from pictures. Meant for one node of 4 GPUs with 80 GB each. It has not been run.
# The paper clones a model's wins and publishes no start, so this clones our expert's.
format: 1
model: Qwen/Qwen3-VL-4B-Instruct
env: {name: sokoban, chat: {images: true, history: 0}}
protocol: arlarena
method: sampo
rewards: [invalid]

stages:
  - sft: {expert_tasks: 500, epochs: 2, batch_rows: 16}
  - rl: {}

steps: 200
groups: 32
group_size: 8
mini_batch_rows: 64
context_length: 1536
validation: {every: 5, tasks: 128}

sampler: vllm
ray: {ranks: 4, engines: 4, share_gpus: true}
micro_batch_tokens: 16384
