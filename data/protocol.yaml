format: 1
name: short-and-greedy
sampling: {temperature: 0, max_tokens: 256}
environments:
  sokoban:
    options: {data: levels.xsb, max_turns: 20}
    chat: {history: 1, template: prompt.txt}
