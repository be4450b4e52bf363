# A tiny model learns Sokoban from random weights, in minutes on two cores. It downloads nothing.
format: 1
model: {layers: 3, width: 64, mlp_width: 128}
env: sokoban
protocol: compact
method: grpo
rewards: [outcome, invalid]

stages:
  - sft: {expert_tasks: 2000, steps: 80, batch_rows: 128, lr: 1.0e-3, save_every: 100}
  - rl: {}

steps: 350
per_method:
  ppo: {steps: 250, gamma: 0.9, critic: {lr: 1.0e-3, lam: 0.8, across_turns: true}}
  arpo: {steps: 250, groups: 32, group_size: 8}
  aepo: {steps: 250, groups: 32, group_size: 8}
  rlanything:  # see tiny-rlanything
    {steps: 80, groups: 32, group_size: 8, rewards: ["outcome,success=1,failure=-1"],
     judge: {template: "{result} {prompt} {reply}", verdicts: [up, down], max_tokens: 1, entropy_coef: 0.2}}
  # These play up to three times the episodes a step.
  sampo: {steps: 150}
  dapo_grpo: {steps: 150}
  dapo_gigpo: {steps: 150}
groups: 64
group_size: 4
mini_batch_rows: 768
lr: 3.0e-4
kl_coef: 0
entropy_coef: 0
micro_batch_tokens: 16384
save_every: 25
validation: {every: 25, tasks: 256}
test: {samples: 2}
