"""The environment server: a session for each WebSocket, and OpenEnv's routes that describe the tasks."""

import asyncio
from contextlib import suppress
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import BaseModel, ValidationError

import arlenvs
from arlenvs.adapters.openenv.description import ROUTE, Description
from arlenvs.adapters.openenv.session import Session, failure
from arlenvs.core.env import Env
from arlenvs.core.splits import UnknownSplitError, choose_split, holds_test
from arlenvs.core.tasks import Task
from arlenvs.core.threads import run_cpu
from arlenvs.net.answers import json_answer, refusal
from arlenvs.net.guard import App, Event, Limits, Receive, Send
from arlenvs.runs.storage import dumps

LIMITS = Limits(requests=2048, message_bytes=16 << 20)

_TEXT = {"type": "string"}
_SCHEMA = {
    "action": {"type": "object", "properties": {"command": _TEXT}, "required": ["command"]},
    "observation": {"type": "object", "properties": {"text": _TEXT, "info": {"type": "object"}}},
    "state": {"type": "object", "properties": {"episode_id": _TEXT, "step_count": {"type": "integer"}}},
}


class _Wanted(BaseModel):
    split: str | None = None
    index: int | None = None
    id: str | None = None
    start: int | None = None
    stop: int | None = None


def create_app(env: Env[Any], *, max_sessions: int, idle_seconds: float, reveal: bool) -> App:
    description = Description.of(env, reveal)
    identity, sessions = description.identity(), set[Session]()
    routes = _routes(env, description, sessions)

    async def app(scope: Event, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            return await routes(scope, receive, send)
        await receive()
        if scope["path"].removeprefix(scope.get("root_path", "")) != "/ws":
            return await send({"type": "websocket.close"})
        with suppress(OSError):  # the client has gone
            await send({"type": "websocket.accept"})
            if len(sessions) >= max_sessions:
                return await _dismiss(send, "CAPACITY_REACHED", f"The server holds its {max_sessions} sessions.")
            sessions.add(session := Session(env, description, identity, reveal))
            try:
                await _converse(session, receive, send, idle_seconds)
            finally:
                sessions.discard(session)
        return None

    return app


async def _converse(session: Session, receive: Receive, send: Send, idle_seconds: float) -> None:
    answer = None
    while True:
        try:
            async with asyncio.timeout(idle_seconds):  # a client that does not read is idle too
                if answer:
                    await send({"type": "websocket.send", "text": dumps(answer)})
                event = await receive()
        except TimeoutError:
            return await _dismiss(send, "SESSION_ERROR", f"The session was idle for {idle_seconds:g} s.")
        if event["type"] != "websocket.receive":
            return None
        if (answer := await session.answer(event.get("text") or event.get("bytes") or "")) is None:
            return await send({"type": "websocket.close"})


async def _dismiss(send: Send, code: str, reason: str) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(1):
            await send({"type": "websocket.send", "text": dumps(failure(code, reason))})
            await send({"type": "websocket.close"})


def _routes(env: Env[Any], description: Description, sessions: set[Session]) -> FastAPI:
    app, name = FastAPI(openapi_url=None), description.name
    about = (type(env).__doc__ or "").strip().partition("\n")[0]
    kind = "test" if holds_test(env.split, env.splits) else "train" if env.split in ("train", "all") else "validation"
    fixed = {
        "/metadata": {"name": env.id, "description": about, "version": arlenvs.__version__},
        "/schema": _SCHEMA,
        "/list_environments": [name],
        f"/{name}/splits": [{"name": env.split, "type": kind}],
    }
    for path, content in fixed.items():
        app.get(path)(_giving(content))
    app.post(ROUTE)(_giving(description.model_dump()))

    @app.get("/health")
    async def health() -> Response:
        return json_answer({"status": "healthy"}, headers={"x-sessions": str(len(sessions))})

    @app.post(f"/{name}/{{question}}")
    async def tasks(question: str, request: Request) -> Response:
        try:
            wanted = _Wanted.model_validate_json(await request.body())
            if choose_split(wanted.split or env.split, env.splits, env.data) != env.split:
                raise UnknownSplitError(f"This server has only the split {env.split!r}.")
        except (ValidationError, UnknownSplitError) as error:
            return refusal(error)
        return await run_cpu(lambda: json_answer(_about_tasks(env, name, question, wanted)))

    return app


def _giving(content: Any) -> Any:
    async def route() -> Response:
        return json_answer(content)

    return route


def _about_tasks(env: Env[Any], name: str, question: str, wanted: _Wanted) -> dict[str, Any]:
    if question == "num_tasks":
        return {"num_tasks": len(env.tasks)}
    if question in ("tasks", "task_range"):
        return {"tasks": list(map(_public, env.tasks[wanted.start : wanted.stop])), "env_name": name}
    if question != "task":
        raise HTTPException(404)
    if wanted.id is not None:
        return {"task": (task := env.find_task(wanted.id)) and _public(task)}
    if wanted.index is None or not 0 <= wanted.index < len(env.tasks):
        raise HTTPException(400, f"Give an id, or an index from 0 to {len(env.tasks) - 1}.")
    return {"task": _public(env.tasks[wanted.index])}


def _public(task: Task) -> dict[str, Any]:
    return {"id": task.id, "tags": {tag: str(value) for tag, value in task.tags.items()}}
