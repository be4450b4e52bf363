"""Agent frameworks as their own manuals use them, with their telemetry off. The model is a script."""

import json
import os

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1", "HF_HUB_OFFLINE": "1"}
os.environ |= {"LANGSMITH_TRACING": "false"}

import openai
import pytest

import arlenvs
from arlenvs import Reply, ToolCall

from scripted_models import MONEY, converting

SYSTEM = "You are a clerk."


async def agents_sdk(task, streams=False):
    import agents

    model = agents.OpenAIResponsesModel(task.model, openai.AsyncOpenAI(base_url=task.base_url, api_key=task.api_key))
    agent = agents.Agent("clerk", instructions=SYSTEM, model=model, tools=list(map(agents.function_tool, task.tools)))
    if not streams:
        return (await agents.Runner.run(agent, task.observation)).final_output
    result = agents.Runner.run_streamed(agent, task.observation)
    assert [event async for event in result.stream_events()]
    return result.final_output


async def agents_sdk_streaming(task):
    return await agents_sdk(task, streams=True)


def pydantic_agent(task, kind):
    import pydantic_ai
    from pydantic_ai.models import openai as models
    from pydantic_ai.providers.openai import OpenAIProvider

    model = getattr(models, kind)(task.model, provider=OpenAIProvider(base_url=task.base_url, api_key=task.api_key))
    return pydantic_ai.Agent(model, instructions=SYSTEM, tools=task.tools)


def pydantic_ai_on_chat(task):
    return pydantic_agent(task, "OpenAIChatModel").run_sync(task.observation).output


async def pydantic_ai_on_responses(task):
    return (await pydantic_agent(task, "OpenAIResponsesModel").run(task.observation)).output


def langgraph(task):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(model=task.model, base_url=task.base_url, api_key=task.api_key, streaming=True)
    model = model.bind_tools(task.tools)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(task.tools))
    graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
    return (
        graph.compile().invoke({"messages": [("system", SYSTEM), ("user", task.observation)]})["messages"][-1].content
    )


def smolagents(task):
    import smolagents

    model = smolagents.OpenAIModel(task.model, api_base=task.base_url, api_key=task.api_key)
    tools = list(map(smolagents.tool, task.tools))
    return smolagents.ToolCallingAgent(tools, model, instructions=SYSTEM, verbosity_level=0).run(task.observation)


FRAMEWORKS = [agents_sdk, agents_sdk_streaming, pydantic_ai_on_chat, pydantic_ai_on_responses, langgraph, smolagents]


def calling(name, **arguments):
    return Reply(tool_calls=(ToolCall("", name, json.dumps(arguments)),))


def ending(agent, text):
    return calling("final_answer", answer=text) if agent is smolagents else text


@pytest.mark.parametrize("agent", FRAMEWORKS)
def test_it_answers_a_question_with_a_tool(agent):
    def model(messages):
        return ending(agent, "9") if "9.0" in messages[-1]["content"] else converting(messages)

    episodes = list(arlenvs.evaluate("tools", arlenvs.Agent(agent, model), samples=3, **MONEY).episodes())
    assert [(episode.success, episode.error) for episode in episodes] == [(True, None)] * 3
    first, second = episodes[0].model_calls
    assert (SYSTEM in first.messages[0]["content"], first.tools[0]["function"]["name"]) == (True, "convert")
    assert second.parent == (None if agent is smolagents else 0)  # which writes a call again as text


@pytest.mark.parametrize("agent", FRAMEWORKS)
def test_it_wins_sokoban_and_sees_that(agent):
    class Solver(arlenvs.Policy):
        def start(self, chat, seed):
            async def play(messages):
                if "the task is solved" in messages[-1]["content"]:
                    return ending(agent, "Done.")
                return calling("move", direction=chat.unwrapped.solve()[0])

            return play

    (episode,) = arlenvs.evaluate("sokoban", arlenvs.Agent(agent, Solver()), data="builtin", tasks=1).episodes()
    assert (episode.success, episode.error, len(episode.model_calls)) == (True, None, len(episode.turns) + 1)
