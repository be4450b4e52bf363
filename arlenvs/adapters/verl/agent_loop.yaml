# Copy this file, and give its path as actor_rollout_ref.rollout.agent.agent_loop_config_path.
- name: arlenvs
  _target_: arlenvs.adapters.verl.AgentLoop
  rows: trajectory  # or turns, which a history window needs
  protocol: default
  rewards: [outcome, invalid]
  max_tokens: null  # of one reply; by default the protocol's, or else verl's response length
  options: {}  # of the environments, such as search.retriever: http://127.0.0.1:8000
  chat: {}
  envs: []  # your own, as module:Id on PYTHONPATH, or a server's address
