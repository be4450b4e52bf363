# BFCL's pool in the fewest tokens, for tiny models that are trained from random weights.
format: 1
name: compact-tools

environments:
  bfcl:
    options: {data: builtin, pool: true, categories: [simple_python, multiple], max_turns: 2}
    chat: {history: 0, actions: tags}
    sampling: {max_tokens: 4}
    prompt: arlenvs.envs.bfcl.prompt:CompactBfclPrompt
    note: The prompt has no instructions, so only a model that was trained on it can play.
