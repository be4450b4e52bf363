# ARLArena's search. Meant for one node of 8 GPUs with 80 GB each, beside a retriever. It has not been run.
# First serve wiki-18 with e5, which downloads 70 GB. docs/retrieval.md says how to put it on GPUs, or do without.
#   arlenvs serve retriever wiki-18-e5 --download --port 8000
format: 1
model: Qwen/Qwen3-4B
env: {name: search, options: {retriever: "http://127.0.0.1:8000"}, validation: {split: test}}
protocol: arlarena
method: gigpo
rewards: [invalid]

steps: 660  # about one pass over the questions
groups: 256
group_size: 5
mini_batch_rows: 256
context_length: 4596
warmup_steps: 66
similarity_threshold: 0.9
kl_coef: 0
entropy_coef: 0
validation: {every: 20, tasks: 512}

sampler: vllm
ray: {ranks: 8, engines: 8, workers: 4, share_gpus: true}
micro_batch_tokens: 16384
