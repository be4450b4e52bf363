# A tiny model learns to choose among the tools of BFCL's pool, in minutes on two cores. It downloads nothing.
format: 1
model: {layers: 3, width: 64, mlp_width: 128}
# The test split needs tools whose names this model has no word for, so it is scored on new requests for known ones.
env: {name: bfcl, test: {split: validation}}
protocol: compact-tools
method: autotool
rewards: ["outcome,success=1", "metric,key=choice_seen,missing=0"]

stages:
  - sft: {expert_tasks: 1000, steps: 60, batch_rows: 64, lr: 1.0e-3, save_every: 100}
  - rl: {}

steps: 100
groups: 32
group_size: 8
mini_batch_rows: null
lr: 5.0e-4
micro_batch_tokens: 16384
save_every: 25
validation: {every: 25}
test: {samples: 16}
