# The tiny model on a mix of easy and hard Sokoban. Compare with: --sweep curriculum=uniform,adaptive
format: 1
model: {layers: 3, width: 64, mlp_width: 128}
env:
  - {name: sokoban}
  - {name: sokoban, options: {boxes: 3}}
protocol: compact
method: gigpo
curriculum: adaptive
rewards: [outcome, invalid]

stages:
  - sft: {expert_tasks: 2000, steps: 80, batch_rows: 128, lr: 1.0e-3, save_every: 100}
  - rl: {}

steps: 80
groups: 64
group_size: 4
mini_batch_rows: 768
lr: 3.0e-4
kl_coef: 0
entropy_coef: 0
micro_batch_tokens: 16384
save_every: 25
validation: null
test: {samples: 2}
