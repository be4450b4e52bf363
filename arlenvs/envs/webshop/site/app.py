"""The web site. Each visit is a fork of the environment, and each form is one of its commands."""

import json
import secrets
import threading
from collections import OrderedDict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import jinja2
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from arlenvs._support.hashing import stable_hash
from arlenvs.core.env import Env
from arlenvs.envs.webshop import rules
from arlenvs.errors import OptionError

ShopEnv = Env[rules.State]  # WebShop without its browser, whose `shop` holds the products

MAX_VISITS = 10_000

_TASKS_A_PAGE = 20
_HEADERS = {
    "cache-control": "no-store",  # the Back button must not show a page that the visit has left
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'",
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters["hue"] = lambda text: stable_hash(text) % 360


@dataclass
class _Visit:
    env: ShopEnv
    is_shown: bool = False  # the page of its present turn has been sent
    was_stale: bool = False  # a form from an earlier turn has come since
    clicked: str | None = None  # by its last command


class Visits:
    """The episodes in progress. Beyond `MAX_VISITS`, the one that has been idle longest is dropped."""

    def __init__(self) -> None:
        self._envs: OrderedDict[str, _Visit] = OrderedDict()
        self._lock = threading.RLock()

    def open(self, env: ShopEnv) -> str:
        key = secrets.token_urlsafe(12)
        with self._lock:
            self._envs[key] = _Visit(env)
            if len(self._envs) > MAX_VISITS:
                self._envs.popitem(last=False)
        return key

    def close(self, key: str) -> None:
        with self._lock:
            self._envs.pop(key, None)

    def get(self, key: str) -> ShopEnv:
        """A fork, so that a page is drawn from one moment."""
        with self._lock:
            if key not in self._envs:
                raise HTTPException(404, "This visit has expired, or never began.")
            self._envs.move_to_end(key)
            return self._envs[key].env.fork()

    def show(self, key: str) -> _Visit:
        """`get`, with what has happened since its page was last sent."""
        with self._lock:
            env = self.get(key)
            visit = self._envs[key]
            self._envs[key] = _Visit(visit.env, is_shown=True)
            return replace(visit, env=env)

    def play(self, key: str, verb: str, argument: str, turn: int | None) -> None:
        """`turn` is that of the page which sent the form. One from another tab, or a second click, plays nothing."""
        with self._lock:
            info = self.get(key).info
            visit = self._envs[key]
            if turn not in (None, info["turn"]):
                visit.was_stale = True
            elif "stop_reason" not in info:
                # A person may type brackets, which a command cannot hold and search ignores.
                visit.env.step(f"{verb}[{argument.replace('[', ' ') if verb == 'search' else argument}]")
                self._envs[key] = _Visit(visit.env, clicked=argument if verb == "click" else None)


def create_app(visits: Visits, env: ShopEnv | None = None) -> FastAPI:
    """The pages of `visits`. With `env`, anyone may also begin a visit to one of its tasks."""
    app = FastAPI(openapi_url=None)

    @app.exception_handler(HTTPException)
    def error(request: Request, failure: HTTPException) -> Response:
        if request.scope.get("endpoint") is result:
            return _json({"detail": failure.detail}, failure.status_code)
        return _page(request, "error", failure.status_code, message=failure.detail)

    @app.exception_handler(RequestValidationError)
    def malformed(request: Request, failure: RequestValidationError) -> Response:
        return _page(request, "error", 400, message="This address is not one of the shop's.")

    @app.get("/visit/{key}")
    def show(request: Request, key: str) -> Response:
        shown = visits.show(key)
        visit = shown.env
        shop = visit.shop  # type: ignore[attr-defined]
        state = visit.state
        info = visit.info
        return _page(
            request,
            "done" if "stop_reason" in info else "details" if state.page in rules.SUB_PAGES else state.page,
            info=info,
            shown=shown,
            state=state,
            max_turns=visit.max_turns,
            product=shop.product(state.product) if state.product >= 0 else None,
            products=[shop.product(number) for number in rules.listed(shop, state)] if state.page == "results" else [],
            total=len(rules.results(shop, state)) if state.page == "results" else 0,
        )

    @app.post("/visit/{key}")
    async def act(request: Request, key: str, turn: int | None = None) -> Response:
        fields = parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True)
        if len(fields) != 1 or fields[0][0] not in ("search", "click"):
            raise HTTPException(400, "Send one form field: search or click.")
        verb, argument = fields[0]
        await run_in_threadpool(visits.play, key, verb, argument, turn)
        return RedirectResponse(f"{_root(request)}/visit/{key}", 303)

    @app.get("/visit/{key}/info")
    def result(key: str) -> Response:
        return _json(visits.get(key).info)

    if env is not None:
        _add_tasks(app, visits, env)
    return app


def _add_tasks(app: FastAPI, visits: Visits, env: ShopEnv) -> None:
    def begin(task: int | str) -> ShopEnv:
        visit = env.fork()
        try:
            visit.reset(options={"task": task})
        except OptionError:  # its message names the server's data folder
            raise HTTPException(404, f"There is no such task. They are numbered 0 to {len(env.tasks) - 1:,}.") from None
        return visit

    @app.get("/")
    def index(request: Request, start: int = 0) -> Response:
        shown = range(len(env.tasks))[max(start, 0) :][:_TASKS_A_PAGE]
        tasks = [(number, begin(number).info["instruction"]) for number in shown]
        return _page(request, "index", tasks=tasks, shown=shown, step=_TASKS_A_PAGE, env=env)

    @app.get("/task/{task:path}")
    def new_visit(request: Request, task: str) -> Response:
        key = visits.open(begin(int(task) if task.isdecimal() and len(task) < 19 else task))
        return RedirectResponse(f"{_root(request)}/visit/{key}", 303)


def _page(request: Request, name: str, status: int = 200, **values: Any) -> Response:
    html = _TEMPLATES.get_template(f"{name}.html").render(root=_root(request), **values)
    return Response(html.encode(errors="replace"), status, _HEADERS, "text/html")


def _json(body: object, status: int = 200) -> Response:
    return Response(json.dumps(body), status, _HEADERS, "application/json")


def _root(request: Request) -> str:
    """The token's part of the path, where the server has one."""
    return str(request.scope.get("root_path", ""))
