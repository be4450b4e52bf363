# ARLArena's WebShop. Meant for one node of 4 GPUs with 80 GB each. It has not been run.
# The paper starts from a cloned model: this is its published one.
format: 1
model: UCLA-SCAI/Qwen3-4B-rft-webshop
env: webshop
protocol: arlarena
method: sampo
rewards: [outcome, "invalid,format_only=true"]

steps: 200
groups: 16
group_size: 8
mini_batch_rows: 128
context_length: 4608
validation: {every: 5, tasks: 128}
per_method:
  gspo: {eps_low: 0.03, eps_high: 0.04}
  sampo: {divide_by_std: false, filter_warmup: 5}
  dapo_grpo: {rewards: [outcome, "invalid,format_only=true", "overlong,limit=512,weight=0.1"]}

sampler: vllm
ray: {ranks: 4, engines: 4, share_gpus: true}
micro_batch_tokens: 16384
