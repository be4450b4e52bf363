"""Reflexion (Shinn et al., 2023) within one episode: when stuck, the agent writes itself a lesson and starts afresh.

arlenvs eval alfworld --agent reflexion:agent --model NAME --base-url URL
"""

import openai

import arlenvs

RULES = "You act in a house. Reply with exactly one of the listed commands, and nothing else."
REFLECT = "You are stuck. In two sentences, say what went wrong and what you will do instead."
PATIENCE = 12  # turns
REPEATS = 2  # of commands


async def agent(task: arlenvs.AgentTask) -> None:
    lessons: list[str] = []
    async with openai.AsyncOpenAI(base_url=task.base_url, api_key=task.api_key) as client:

        async def ask(history: list[arlenvs.Message], text: str) -> str:
            history.append({"role": "user", "content": text})
            answer = await client.chat.completions.create(model=task.model, messages=history)  # type: ignore[arg-type]
            reply = answer.choices[0].message.content or ""
            history.append({"role": "assistant", "content": reply})
            return reply

        while not task.done:
            system = "\n".join([RULES, f"Your task: {task.instruction}", *lessons])
            history = [{"role": "system", "content": system}]
            commands: list[str] = []
            while not task.done and len(commands) < PATIENCE and len(commands) - len(set(commands)) < REPEATS:
                reply = await ask(history, "\n".join([task.observation, "Commands:", *task.info["actions"]]))
                commands.append(reply.strip())
                await task.astep(commands[-1])
            if not task.done:
                lessons.append(f"A lesson: {await ask(history, f'{task.observation} {REFLECT}')}")
