# RLAnything's ablation with the tiny model on Sokoban. docs/methods.md has its four commands.
format: 1
model: {layers: 3, width: 64, mlp_width: 128}
env: sokoban
protocol: compact
method: rlanything

stages:
  - sft: {expert_tasks: 2000, steps: 80, batch_rows: 128, lr: 1.0e-3, save_every: 100}
  - rl: {}

# The judge starts as a copy of the policy, whose only words are cells and moves. So its thumb goes up or down.
# Lost episodes are the longer ones, so without the entropy bonus it soon calls every step bad, and learns no more.
judge: {template: "{result} {prompt} {reply}", verdicts: [up, down], max_tokens: 1, entropy_coef: 0.2}

steps: 80
groups: 32
group_size: 8
mini_batch_rows: 768
lr: 3.0e-4
kl_coef: 0
micro_batch_tokens: 16384
save_every: 25
validation: null
test: {samples: 2}
