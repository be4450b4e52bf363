"""A model behind any OpenAI-compatible endpoint."""

import copy
import json
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, Self

from arlenvs._support.hashing import stable_hash
from arlenvs.chat.chat import Chat
from arlenvs.chat.messages import EMPTY_REPLY
from arlenvs.chat.protocol import Sampling
from arlenvs.core.types import Message, Reply
from arlenvs.errors import BackendError, ContextOverflowError, OptionError
from arlenvs.net.client import GARBLED, Server
from arlenvs.net.retry import RequestError, Response
from arlenvs.policies.base import Answerer, Player, Policy, Query, QueryError, before_stop, sampling_for
from arlenvs.policies.openai_errors import Refusal
from arlenvs.policies.openai_format import as_sent, raw_prompt, read_reply, with_tokens

_ROUTES = {"chat": "/chat/completions", "completions": "/completions"}
_OUR_FIELDS = ("model", "messages", "prompt", "stream")
_FOR_TOKENS: dict[str, dict[str, Any]] = {
    "chat": {"return_token_ids": True, "logprobs": True},
    "completions": {"return_token_ids": True, "logprobs": 1},
}
_SHORTEST_SECRET = 8  # a placeholder such as "x" would be found in every variable
_SECRET_KEY = re.compile(r"(^|[_-])(api[_-]?)?(key|token|secret|password|authorization)$", re.IGNORECASE)


class Endpoint(Policy):
    """Plays the replies of a model behind an OpenAI-compatible server.

    Only what is surely the model's reply is played, and only a known overflow of the context is scored as one. Any
    other answer is tried again, and then ends the episode as an error.

    Args:
        model: The model's name at the server.
        base_url: The server's address, which usually ends in /v1. The default is `OPENAI_BASE_URL`.
        api_key: The default is `OPENAI_API_KEY`.
        extra_body: More fields for every request.
        send_seed: Give each request a seed that follows from its episode's.
        tokens: Ask vLLM or SGLang for the ids and log-probs of each reply.
        timeout: Seconds to wait for one answer.
        retries: Further tries of a request that failed.
        **sampling: `temperature`, `top_p`, `top_k`, `max_tokens`, `stop`, and `api`, which is "chat" or
            "completions". Each overrides the protocol's. One that neither sets is not sent, and nor is one that is
            None, for a provider that refuses it.
    """

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        *,
        api_key: str | None = None,
        extra_body: Mapping[str, Any] | None = None,
        send_seed: bool = False,
        tokens: bool = False,
        timeout: float = 600,
        retries: int = 5,
        **sampling: Any,
    ) -> None:
        base_url = base_url or os.environ.get("OPENAI_BASE_URL")
        if not base_url:
            raise OptionError("Give the endpoint's address as --base-url, such as http://127.0.0.1:8000/v1.")
        if timeout <= 0 or retries < 0:
            raise OptionError("timeout must be above 0, and retries at least 0.")
        self._model = model
        key = (api_key or os.environ.get("OPENAI_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise OptionError("The API key holds a character that cannot go in a header. Copy it again.")
        self._server = Server("endpoint", base_url, key)
        base = self._server.url.path.rstrip("/").removesuffix(_ROUTES["chat"]).removesuffix(_ROUTES["completions"])
        self._urls = {api: str(self._server.url.copy_with(path=base + route)) for api, route in _ROUTES.items()}
        self._sampling = Sampling.parse(sampling, "Endpoint").given()
        self._left_out = {name for name, value in sampling.items() if value is None and name != "api"}
        self._extra_body = dict(extra_body or {})
        if ours := self._extra_body.keys() & _OUR_FIELDS:
            raise OptionError(f"extra_body cannot set {ours.pop()!r}: the endpoint policy decides it.")
        self._send_seed = send_seed
        self._tokens = tokens
        self._renamed: dict[str, str] = {}  # fields, as the server has asked to have them
        self._unwanted: set[str] = set()  # fields of a message that it does not take back
        self._has_served = False
        from arlenvs.net.async_client import AsyncClient  # on demand: aiohttp is slow to load

        self._client = AsyncClient(self._server, timeout=timeout, retries=retries)

    @property
    def name(self) -> str:
        return self._model

    def settings(self, chat: Chat) -> dict[str, Any]:
        settings = self._settings_for_agent(chat)
        if settings.get("api") == "completions" and (chat.options.actions == "tools" or chat.options.images):
            raise OptionError("Raw completions carry neither tools nor pictures. Use the chat API.")
        return settings

    def start(self, chat: Chat, seed: int) -> Player:
        self.settings(chat)
        body = {"model": self._model, **chat.sampling, **self._sampling}
        return self._player(body, seed, chat)

    async def ask(self, messages: list[Message], seed: int = 0) -> Reply:
        """Ask for one reply, outside any episode.

        Args:
            messages: The prompt, in the OpenAI chat form.
            seed: It is sent only with `send_seed`.

        Raises:
            ContextOverflowError: The prompt is too long for the model.
            BackendError: The server failed, also after the retries.
        """
        return await self._player({"model": self._model, **self._sampling}, seed)(messages)

    async def aclose(self) -> None:
        await self._client.aclose()

    def _answerer(self, chat: Chat, seed: int) -> Answerer:
        numbers = count()

        async def answer(query: Query) -> Reply:
            body = {"model": self._model, **sampling_for(query, protocol=chat.sampling, own=self._sampling)}
            if body.get("api") == "completions" and query.tools:
                raise QueryError("Raw completions carry no tools.")
            reply = await self._ask(
                body, list(map(_never_empty, query.messages)), query.tools, seed=stable_hash(seed, next(numbers))
            )
            return replace(reply, text=before_stop(reply.text, query)) if "stop" in query.settings else reply

        return answer

    def _settings_for_agent(self, chat: Chat) -> dict[str, Any]:
        settings: dict[str, Any] = chat.sampling | self._sampling | _without_secrets(self._extra_body)
        settings |= dict.fromkeys(sorted(self._left_out & chat.sampling.keys()))  # so that a report names them
        return settings | ({"send_seed": True} if self._send_seed else {})

    def _secrets(self) -> list[str]:
        return [secret for secret in (self._server.key, self._server.url.password) if len(secret) >= _SHORTEST_SECRET]

    def _with_tokens(self) -> Self:
        twin = copy.copy(self)
        twin._tokens = True
        return twin

    def _player(
        self, body: dict[str, Any], seed: int, chat: Chat | None = None
    ) -> Callable[[list[Message]], Awaitable[Reply]]:
        turns = count()

        async def play(messages: list[Message]) -> Reply:
            turns_seed = stable_hash(seed, next(turns)) if self._send_seed else 0
            return await self._ask(body, messages, chat.tools if chat else None, seed=turns_seed)

        return play

    def _ask(
        self, settings: Mapping[str, Any], messages: list[Message], tools: list[dict[str, Any]] | None, *, seed: int
    ) -> Awaitable[Reply]:
        api = settings.get("api", "chat")
        body: dict[str, Any] = {"seed": seed % 2**31} if self._send_seed else {}
        body |= {"tools": tools} if tools else {}
        body |= {name: value for name, value in settings.items() if name != "api" and name not in self._left_out}
        body |= (_FOR_TOKENS[api] if self._tokens else {}) | self._extra_body
        prompt = {"messages": list(map(as_sent, messages))} if api == "chat" else {"prompt": raw_prompt(messages)}
        return self._complete(self._urls[api], body | prompt)

    async def _complete(self, url: str, body: dict[str, Any]) -> Reply:
        sent = {self._renamed.get(name, name): value for name, value in body.items()}
        if self._unwanted and "messages" in body:
            sent["messages"] = [{key: old[key] for key in old if key not in self._unwanted} for old in body["messages"]]
        try:
            return await self._client.post(url, sent, partial(self._read, body, sent))
        except _AskAgainError:
            return await self._complete(url, body)
        except _WebPageError as error:
            # A gateway may show a page for a moment. One that never gave anything else is the wrong address.
            if not self._has_served:
                raise self._server.fatal(error, "That is a web page, not an API. Check the address.") from None
            raise BackendError(str(error)) from None

    def _read(self, body: Mapping[str, Any], sent: Mapping[str, Any], response: Response) -> Reply:
        stops = body.get("stop") or ()
        if 200 <= response.status < 300:
            with suppress(*GARBLED):
                answer = json.loads(response.text)
                reply = read_reply(answer, [stops] if isinstance(stops, str) else stops)
                self._has_served = True
                return self._with_their_tokens(reply, answer) if self._tokens else reply
        refusal = Refusal.of(response)
        if (written := refusal.malformed_call()) is not None:
            return Reply(written, finish_reason="stop")
        old, new = refusal.renaming() or ("", "")
        if old in sent and old in body and new not in body and old not in _OUR_FIELDS:
            self._renamed[old] = new
            raise _AskAgainError
        unwanted = refusal.unwanted_field()
        if unwanted and any(unwanted in message.keys() - {"role", "content"} for message in sent.get("messages", ())):
            self._unwanted.add(unwanted)
            raise _AskAgainError
        raise self._error(refusal, response)

    def _with_their_tokens(self, reply: Reply, answer: Any) -> Reply:
        try:
            return with_tokens(reply, answer)
        except GARBLED:
            problem = BackendError("The endpoint gave a reply without its token ids and log-probs.")
            raise self._server.fatal(problem, "Only vLLM and SGLang give them. Leave out --tokens.") from None

    def _error(self, refusal: Refusal, response: Response) -> Exception:
        """Whether to end the run, to end the episode or to try again."""
        error = self._server.refusal(response)
        if refusal.is_out_of_credit():
            return self._server.fatal(error, "The account has no credit left. Add some, and the same command resumes.")
        if refusal.is_about_the_key():
            remedy = "Check the API key." if self._server.key else "No API key was sent: set OPENAI_API_KEY."
            return self._server.fatal(error, remedy)
        has_room = not refusal.leaves_no_room()
        if has_room and refusal.is_overflow():
            return ContextOverflowError(str(error))
        if not has_room or refusal.is_about_a_setting():
            remedy = (
                f"Check the model name {self._model!r}, its options and the address, which usually ends in /v1. "
                "To leave out a sampling field, set it to none, as in --top-k none."
            )
            return self._server.fatal(error, remedy)
        is_page = response.status < 300 and response.headers.get("content-type", "").lower().startswith("text/html")
        return _WebPageError(str(error), response) if is_page else error


class _AskAgainError(Exception):
    """The server wants a field of the request by another name, or not at all."""


class _WebPageError(RequestError):
    pass


def _never_empty(message: Message) -> Message:
    """A model must not be able to have its next request refused by saying nothing, which an agent may also pass on."""
    is_empty = message["role"] != "system" and not (str(message["content"]).strip() or message.get("tool_calls"))
    return message | {"content": EMPTY_REPLY} if is_empty else message


def _without_secrets(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {
        key: "[secret]" if _SECRET_KEY.search(key) and isinstance(item, str) else _without_secrets(item)
        for key, item in value.items()
    }


def key_from(variable: str | None) -> str | None:
    """The key in an environment variable. The message never quotes `variable`, which may be the key itself."""
    if variable and not os.environ.get(variable):
        raise OptionError("--api-key-env takes the name of a variable that holds the key, and that one is not set.")
    return os.environ[variable] if variable else None
