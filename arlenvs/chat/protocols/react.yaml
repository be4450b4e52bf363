# ReAct (Yao et al., 2023) on ALFWorld and WebShop. Its examples are MIT-licensed, and are downloaded.
format: 1
name: react
left_out_of_all: [webshop]  # it needs the 5.7 GB catalogue

environments:
  alfworld:
    # The examples place things in the legacy dialect, which current games take only if lenient.
    options: {data: official, split: test, max_turns: 49, lenient: true}
    chat: {history: all, show_actions: false}
    sampling: {api: completions, temperature: 0, max_tokens: 100, stop: ["\n"]}
    prompt: arlenvs.envs.alfworld.prompt:ReactPrompt
    prompt_file:
      url: https://raw.githubusercontent.com/ysymyth/ReAct/6bdb3a1fd38b8188fc7ba4102969fe483df8fdc9/prompts/alfworld_3prompts.json
      sha256: a10976b4ae99f4802aa9e621933bb71065ae103f2bd273a24466ab1005fbc45a
    note: The line before the examples and the line before the task are in our words, not the paper's.

  webshop:
    options: {data: official-full, goals: human, split: test, max_turns: 14, pages: react}
    sampling: {api: completions, temperature: 0, max_tokens: 100, stop: ["\n"]}
    prompt: arlenvs.envs.webshop.prompt:ReactWebshopPrompt
    prompt_file:
      url: https://raw.githubusercontent.com/ysymyth/ReAct/6bdb3a1fd38b8188fc7ba4102969fe483df8fdc9/WebShop.ipynb
      sha256: fb8704ec5528e43589924ab33d14eb7f97e82f7cd9da5c02b0295a9be30f9ca6
    note: >-
      ReAct played a server of its authors, whose catalogue and price caps are not published. The full catalogue and
      human goals are inferred. Its hidden Attributes page and its action "reset" are invalid here.
