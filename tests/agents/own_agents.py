"""A user's file of agents. Run as a program, it is an agent that acts over MCP."""

import asyncio
import json
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import openai


@cache
def _shared_client():
    """Making a client takes longer than a small model's episode."""
    return openai.AsyncOpenAI(api_key="none")


def asking(task, **settings):
    client = _shared_client().with_options(base_url=task.base_url, api_key=task.api_key)

    async def ask(*messages):
        answer = await client.chat.completions.create(model=task.model, messages=messages, **settings)
        return {"role": "assistant", "content": answer.choices[0].message.content}

    return ask


def user(text):
    return {"role": "user", "content": text}


def cells(task):
    """Sokoban's room, as the protocol `compact` writes it."""
    return user(" ".join(cell for row in task.observation.splitlines()[1:-1] for cell in row.split()[1:-1]))


async def forgetful(task):
    ask = asking(task)
    while not task.done:
        await task.astep((await ask(cells(task)))["content"].strip())


async def appending(task, most_messages=1000):
    ask = asking(task)
    history = []
    while not task.done:
        if len(history) >= most_messages:
            history = [user((await ask(*history, user("_")))["content"]), *history[-2:]]
        history.append(cells(task))
        history.append(await ask(*history))
        await task.astep(history[-1]["content"].strip())


async def compacting(task):
    await appending(task, most_messages=4)


async def delegating(task):
    """Two sub-agents advise at once, each from the history so far."""
    ask = asking(task)
    history = []
    while not task.done:
        history.append(cells(task))
        advice = await asyncio.gather(ask(*history, user("#")), ask(*history, user("_")))
        history.append(await ask(*history[:-1], history[-1], user(" ".join(each["content"] for each in advice))))
        await task.astep(history[-1]["content"].strip())


async def _over_mcp():
    import mcp

    task = json.loads(Path(os.environ["ARLENVS_TASK_FILE"]).read_text())  # noqa: ASYNC240
    messages = [user(task["instruction"])]
    async with mcp.Client(os.environ["ARLENVS_MCP_URL"]) as server, openai.AsyncOpenAI() as client:
        listed = (await server.list_tools()).tools
        tools = [{"type": "function", "function": {"name": t.name, "parameters": t.input_schema}} for t in listed]
        while True:
            message = (
                (await client.chat.completions.create(model="m", messages=messages, tools=tools)).choices[0].message
            )
            messages.append(message)
            for call in message.tool_calls or ():
                result = await server.call_tool(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result.content[0].text})
            if not message.tool_calls:
                outcome = await server.call_tool("step", {"command": message.content})
                return outcome.structured_content["done"]


if __name__ == "__main__":
    if sys.argv[1:2] == ["hang"]:
        openai.OpenAI().responses.create(model="m", input="Hello.")
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        time.sleep(600)
    assert asyncio.run(_over_mcp())
    assert not any("the-real-key" in value for value in os.environ.values())
