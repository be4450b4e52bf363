# ARLArena's ALFWorld. Meant for one node of 4 GPUs with 80 GB each. It has not been run.
# The paper starts from a cloned model: this is its published one.
format: 1
model: UCLA-SCAI/Qwen3-4B-rft-alfworld
env: alfworld
protocol: arlarena
method: sampo
rewards: [outcome, invalid]

steps: 200
groups: 16
group_size: 8
mini_batch_rows: 256
context_length: 2560
filter_warmup: 15
validation: {every: 5, tasks: 128}

sampler: vllm
ray: {ranks: 4, engines: 4, share_gpus: true}
micro_batch_tokens: 16384
