# The Berkeley Function Calling Leaderboard, v4. Its tasks and prompts are Apache-2.0, and come from its own wheel.
format: 1
name: bfcl

environments:
  bfcl:
    options: {data: official, split: all}
    chat: {history: all}
    sampling: {temperature: 0.001}
    prompt: arlenvs.envs.bfcl.prompt:LeaderboardPrompt
    note: Native calls are the leaderboard's "FC" rows, and -c actions=tags its "Prompt" rows.
