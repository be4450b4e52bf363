# One policy on all eight environments, as in ARLArena's cross-domain training. Meant for one node of 8 GPUs with
# 80 GB each. It has not been run at that size. The data is built in: name a benchmark's as `data` to train on that.
format: 1
model: Qwen/Qwen3-4B-Instruct-2507
method: sampo
rewards: [outcome, invalid]
max_tokens: 512
env:
  - {name: sokoban, data: builtin, options: {max_turns: 15}, max_tokens: 256}
  - {name: alfworld, data: builtin, weight: 2}
  - {name: webshop, data: builtin, options: {max_turns: 15}, weight: 2}
  - {name: search, data: builtin}
  - {name: math, data: builtin, max_tokens: 4096, rewards: [outcome, "overlong,limit=4096,buffer=1024"]}
  - {name: tools, data: builtin, max_tokens: 1024}
  - {name: bfcl, data: builtin, options: {strict_waiting: true}, rewards: [outcome]}
  - {name: code, data: builtin, options: {max_turns: 20}, max_tokens: 2048, weight: 0.5}

steps: 300
groups: 64
context_length: 32768
validation: {every: 20, tasks: 32}

sampler: vllm
ray: {ranks: 8, engines: 8, workers: 8, share_gpus: true}
micro_batch_tokens: 16384
