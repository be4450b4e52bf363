# ARLArena's math with a code interpreter. Meant for one node of 8 GPUs with 80 GB each. It has not been run.
format: 1
model: Qwen/Qwen3-4B-Base
env: {name: math, data: official, validation: {data: aime-2024, split: all}, test: {data: aime-2025, split: test}}
protocol: arlarena
method: gspo
rewards: []

steps: 280  # about 17 passes over the problems
groups: 512
group_size: 5
mini_batch_rows: 640
context_length: 12288
kl_coef: 0
entropy_coef: 0
eps_high: 0.28
validation: {every: 5, samples: 4}
per_method:
  gspo: {eps_low: 0.0003, eps_high: 0.0004}
  sampo: {eps_low: 0.0003, eps_high: 0.0004, filter: oversample}
  dapo_grpo: {filter: oversample, mask_cut_short: true}

sampler: vllm
ray: {ranks: 8, engines: 8, workers: 8, share_gpus: true}
micro_batch_tokens: 16384
