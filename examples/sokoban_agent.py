"""An outside agent for the recipe tiny-sokoban, whose model reads the room's cells and answers in one word.

arlenvs-train run tiny-sokoban method=gigpo steps=40 agent=sokoban_agent:agent --out runs/agent
"""

import openai

import arlenvs

# Making a client takes longer than an episode of so small a model, so all episodes share this one's connections.
_shared = openai.AsyncOpenAI(api_key="none")


async def agent(task: arlenvs.AgentTask) -> None:
    client = _shared.with_options(base_url=task.base_url, api_key=task.api_key)
    while not task.done:
        cells = " ".join(cell for row in task.observation.splitlines()[1:-1] for cell in row.split()[1:-1])
        answer = await client.chat.completions.create(model=task.model, messages=[{"role": "user", "content": cells}])
        await task.astep((answer.choices[0].message.content or "").strip())
