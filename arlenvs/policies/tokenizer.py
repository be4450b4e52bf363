"""A model's chat template, applied so that sampled tokens are never encoded again."""

import json
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path
from typing import Any

from arlenvs.chat.messages import image_urls, open_picture
from arlenvs.core.tags import split_reasoning
from arlenvs.core.types import Message, Reply, Tool, ToolCall
from arlenvs.datasets.files import read_text
from arlenvs.errors import DataError, MissingExtraError, OptionError
from arlenvs.policies.families import FAMILIES, GPT_OSS, HERMES, MARKUP, Family, Tools
from arlenvs.policies.samplers import Ids, TokenRow

_OPENING: Message = {"role": "user", "content": "."}
_MARK = "arlenvs-reply-mark"
_CACHED_PROMPTS = 4096
# A call from which a template's form is known.
_PROBE_TOOL = Tool("arlenvs_probe", "A probe.", "key").schema()
_PROBE_CALL = ("arlenvs_probe", '{"key": "value"}')
_REMEDY = "Use the chat option actions=tags. A training recipe can instead set chat_template=hermes."
_THINK_TOKENS = 4  # at the end of a prompt, within which a template opens the reasoning


class ChatTokenizer:
    """Wraps a transformers tokenizer, or a vision model's processor. `template_options` go to the chat template."""

    def __init__(self, processor: Any, template_options: Mapping[str, Any] | None = None) -> None:
        self.processor = processor
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.template_options = dict(template_options or {})
        if not processor.chat_template:
            raise DataError(
                f"The tokenizer of {self.tokenizer.name_or_path} has no chat template. "
                "Use an instruction-tuned model, or save a chat_template.jinja beside it."
            )
        added = self.tokenizer.added_tokens_decoder
        self._added = {token.content: id_ for id_, token in added.items()}
        special = {token.content: id_ for id_, token in added.items() if token.special and token.content not in MARKUP}
        self._special_ids = frozenset(special.values())
        self._special = re.compile("|".join(re.escape(text) for text in special if len(text) > 1) or "(?!)")
        self._text_prompt = lru_cache(_CACHED_PROMPTS)(lambda text: self._prompt([_OPENING | {"content": text}], None))
        self._marked = next((family for family in FAMILIES if family.mark in self._added), HERMES)
        ending = self._after_reply([], None).lstrip()
        closers = (id_ for text, id_ in special.items() if ending.startswith(text) or text in self._marked.stops)
        self.stop_ids = frozenset({self.tokenizer.eos_token_id, *closers} - {None})
        # With these a model closes its reply, where the history that a template writes may have another token.
        self._own_closers = {special.get(text) for text in self._marked.stops} if ending else set()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.processor, self.template_options)

    @classmethod
    def load(
        cls, model: str, *, vision: bool = False, template_options: Mapping[str, Any] | None = None, **more: Any
    ) -> "ChatTokenizer":
        """Load a model's tokenizer.

        Args:
            model: A Hugging Face name or folder.
            vision: Load its image processor too.
            template_options: Arguments of the chat template, such as `enable_thinking`.
            **more: Arguments of `from_pretrained`. `chat_template` may be a template's text, a file, or `hermes` for
                ours, which is ChatML with tools.

        Raises:
            DataError: It cannot be loaded.
            MissingExtraError: The `train` extra is not installed.
        """
        try:
            from jinja2 import TemplateError
            from transformers import AutoProcessor, AutoTokenizer
        except ImportError:
            raise MissingExtraError("A model in this process", "train") from None
        if isinstance(more.get("chat_template"), str | Path):
            more["chat_template"] = template_text(str(more["chat_template"]))
        kind: Any = AutoProcessor if vision else AutoTokenizer
        try:
            return cls(kind.from_pretrained(model, **more), template_options)
        except (OSError, ValueError, TemplateError) as error:
            raise DataError(f"Cannot load the tokenizer of {model}: {str(error).splitlines()[0]}") from None

    @property
    def sees_pictures(self) -> bool:
        """Whether it has an image processor."""
        return hasattr(self.processor, "image_processor")

    def check(self, tools: Tools, pictures: bool) -> None:
        """Raise `OptionError` if it cannot show these `tools`, or cannot show `pictures` where they are asked for."""
        name = self.tokenizer.name_or_path
        if pictures and not self.sees_pictures:
            raise OptionError(f"{name} is not a vision model, so it cannot play with images=True.")
        if tools and not self._shows_tools:
            raise OptionError(f"The chat template of {name} shows no tools, so it cannot call them natively. {_REMEDY}")

    def _check_playing(self, tools: Tools, pictures: bool) -> None:
        """`check`, for a model whose calls must be read too."""
        self.check(tools, pictures)
        if tools and self._family is None:
            raise OptionError(
                f"The chat template of {self.tokenizer.name_or_path} writes tool calls in a form that cannot be read. "
                f"The known ones are those of Hermes and Qwen, Qwen3.5, Llama 3, GLM and gpt-oss. {_REMEDY}"
            )

    def prompt(self, messages: Sequence[Message], tools: Tools = None) -> Ids:
        """The ids of `messages` in the chat template, with any `tools`, up to where the model's reply begins."""
        first = messages[0]
        is_plain = len(messages) == 1 and first["role"] == "user" and isinstance(first["content"], str) and not tools
        return self._text_prompt(first["content"]) if is_plain else self._prompt(messages, tools)

    def extend(self, ids: Ids, new: Sequence[Message], tools: Tools = None, *, after: Message | None = None) -> Ids:
        """The ids of the next prompt in a conversation, which begin with those that were really sampled.

        Only what follows a reply is rendered, so a template that drops earlier reasoning changes nothing.

        Args:
            ids: The conversation so far, which ends in a reply as it was sampled.
            new: The messages that follow that reply.
            tools: The schemas of the conversation's tools.
            after: That reply as a message, for templates that render a tool's result by its call.
        """
        bridge = self._encode(self._after_reply(new, tools, after), image_urls(new))
        if ids[-1] in self._own_closers:
            return ids + bridge[1:]
        is_closed = ids[-1] in self.stop_ids and ids[-1] in bridge[:2]
        return ids + (bridge[bridge.index(ids[-1]) + 1 :] if is_closed else bridge)

    def example(self, messages: Sequence[Message], tools: Tools = None) -> TokenRow:
        """A written conversation as a row to clone, with the ids that it would have had if it had been played.

        Args:
            messages: The conversation. It ends with a reply, and only that one is in the mask.
            tools: The schemas of its tools.
        """
        replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        ids = self.prompt(messages[: replies[0]], tools)
        for at, following in pairwise(replies):
            ids += self._reply(messages[at], tools)
            ids = self.extend(ids, messages[at + 1 : following], tools, after=messages[at])
        reply = self._reply(messages[-1], tools)
        mask = (0,) * len(ids) + (1,) * len(reply)
        return TokenRow(
            ids + reply,
            mask,
            logprobs=(0.0,) * len(mask),
            policy_versions=(-1,) * len(mask),
            images=image_urls(messages),
        )

    def with_bare_marks(self, ids: Ids, images: Sequence[str]) -> Ids:
        """`ids` with each picture's tokens as the one mark that the processor expanded, as vLLM takes them."""
        done: Ids = ()
        for url in images:
            mark = self.processor.image_token
            expanded = self._encode(mark, [url])
            at = next(
                at for at, id_ in enumerate(ids) if id_ == expanded[0] and ids[at : at + len(expanded)] == expanded
            )
            done = done + ids[:at] + self._encode(mark, ())
            ids = ids[at + len(expanded) :]
        return done + ids

    def reply_length(self, ids: Sequence[int], stop: Sequence[str] = ()) -> int | None:
        """How many of `ids` it takes to reach a stop token or a `stop` string. None if they reach neither."""

        def has_stopped(length: int) -> bool:
            text = self.decode(ids[:length]) if stop else ""
            return any(each in text for each in stop) or not self.stop_ids.isdisjoint(ids[:length])

        return bisect_left(range(len(ids)), True, key=has_stopped) if has_stopped(len(ids)) else None

    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`, without control tokens."""
        return self._decode([id_ for id_ in ids if id_ not in self._special_ids])

    def _read(self, prompt: Ids, reply: Ids, tools: Tools, turn: int) -> Reply:
        """The text, the reasoning and the calls of the `reply` that was sampled after `prompt`."""
        if self._marked is GPT_OSS:
            written = GPT_OSS.read(self._decode(reply), tools)
        else:
            text = self.decode(reply)
            if "</think>" not in text and self._opens_reasoning(prompt):  # it never came to an answer
                return Reply(reasoning=text)
            written = ((tools and self._family) or HERMES).read(text, tools)
        calls = (ToolCall(f"call_{turn}_{at}", *call) for at, call in enumerate(written.calls))
        return Reply(written.text, reasoning=written.reasoning, tool_calls=tuple(calls))

    def _with_reasoning_apart(self, reply: Reply) -> Reply:
        """As a provider gives it, if this is a model that reasons between tokens of its own."""
        if "</think>" not in self._added:
            return reply
        reasoning, text = split_reasoning(reply.text)
        return Reply(text.lstrip(), reasoning=reply.reasoning or reasoning or None, tool_calls=reply.tool_calls)

    def _begun_call(self, prompt: Ids, name: str | None) -> Ids:
        """The start of a reply that can only go on as a call: of the tool `name`, or of any."""
        before, after = (self._family or HERMES).around_name
        return self._begun(prompt, before if name is None else before + self._as_text(name) + after)

    def _begun_object(self, prompt: Ids) -> Ids:
        """The start of a reply that is a JSON object."""
        return self._begun(prompt, "<|channel|>final<|message|>{" if self._marked is GPT_OSS else "{")

    def _begun(self, prompt: Ids, text: str) -> Ids:
        return self._encode(f"</think>{text}" if self._opens_reasoning(prompt) else text, ())

    def _opens_reasoning(self, prompt: Ids) -> bool:
        return self._may_open_reasoning and self._decode(prompt[-_THINK_TOKENS:]).rstrip().endswith("<think>")

    @cached_property
    def _may_open_reasoning(self) -> bool:
        return self._render([_OPENING], None).rstrip().endswith("<think>")

    @cached_property
    def _shows_tools(self) -> bool:
        return self._render([_OPENING], [_PROBE_TOOL]) != self._render([_OPENING], None)

    @cached_property
    def _family(self) -> Family | None:
        """The one that can read back a call as the template writes it. If it writes none, the tokens decide."""
        from jinja2 import TemplateError

        try:
            text = self._render([_OPENING | {"content": _MARK}, _calling(*_PROBE_CALL)], [_PROBE_TOOL], asks=False)
        except TemplateError:
            return None
        asked = self._render([_OPENING | {"content": _MARK}], [_PROBE_TOOL])
        start = len(commonprefix([asked, text]).rstrip("<"))  # noqa: RUF071  # texts, and not paths
        if _PROBE_CALL[0] not in text[start:] or self._marked is GPT_OSS:
            return self._marked
        reply = self.decode(self._encode(text[start:], ()))
        return next((family for family in FAMILIES if family.read(reply, [_PROBE_TOOL]).calls == [_PROBE_CALL]), None)

    def _decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)  # type: ignore[no-any-return]

    def _prompt(self, messages: Sequence[Message], tools: Tools) -> Ids:
        return self._encode(self._render(messages, tools), image_urls(messages))

    def _after_reply(self, new: Sequence[Message], tools: Tools, reply: Message | None = None) -> str:
        if self._marked is GPT_OSS and reply and reply.get("tool_calls"):  # a result is headed by its tool's name
            call = _calling(reply["tool_calls"][0]["function"]["name"], json.dumps({_MARK: 0}))
            return "<|call|>" + self._render([_OPENING, call, *new], tools).partition(_MARK)[2].partition("<|call|>")[2]
        text = self._render([_OPENING, {"role": "assistant", "content": _MARK}, *new], tools, asks=bool(new))
        if _MARK not in text:
            raise DataError(f"The chat template of {self.tokenizer.name_or_path} leaves out the model's replies.")
        return text.partition(_MARK)[2]

    def _reply(self, message: Message, tools: Tools) -> Ids:
        asked = self._render([_OPENING], tools)
        answered = self._render([_OPENING, message], tools, asks=False)
        if not answered.startswith(asked):  # GLM opens the reasoning only where it asks for a reply
            asked = asked.rstrip().removesuffix("<think>")
        text = answered.removeprefix(asked)
        # Some templates drop the reasoning even of the last reply.
        written = "".join(part.get("text", "") for part in _parts(self._for_template(message)["content"]))
        if not answered.startswith(asked) or ("</think>" in written and "</think>" not in text):
            text = written + self._after_reply([], tools)
        ids = self._encode(text.removeprefix("<think>") if self._may_open_reasoning else text, ())
        if self.stop_ids.isdisjoint(ids):  # GLM's reply ends in the marker of whoever speaks next
            following = _OPENING | {"role": "tool" if message.get("tool_calls") else "user"}
            marker = self._encode(self._after_reply([following], tools), ())[:1]
            ids += marker if self.stop_ids.issuperset(marker) else ()
        return ids[: next((at + 1 for at, id_ in enumerate(ids) if id_ in self.stop_ids), None)]

    def _render(self, messages: Sequence[Message], tools: Tools, asks: bool = True) -> str:
        options = self.template_options | ({"tools": tools} if tools else {})
        conversation = list(map(self._for_template, messages))
        return self.processor.apply_chat_template(conversation, tokenize=False, add_generation_prompt=asks, **options)  # type: ignore[no-any-return]

    def _for_template(self, message: Message) -> Message:
        if self._marked is GPT_OSS and message["role"] == "assistant":
            message = _in_channels(message)
        parts = [
            {"type": "text", "text": self._as_text(part["text"])} if part["type"] == "text" else {"type": "image"}
            for part in _parts(message["content"])
        ]
        shaped = message | {"content": parts if self.sees_pictures else "".join(part["text"] for part in parts)}
        if calls := message.get("tool_calls"):  # templates take arguments as an object
            functions = ({**c["function"], "arguments": json.loads(c["function"]["arguments"])} for c in calls)
            shaped["tool_calls"] = [call | {"function": new} for call, new in zip(calls, functions, strict=True)]
        return shaped

    def _as_text(self, text: str) -> str:
        """A zero-width space keeps a page or a program's output from spelling a control token."""
        return self._special.sub(
            lambda found: f"{found[0][0]}\u200b{found[0][1:]}", text.encode(errors="replace").decode()
        )

    def _encode(self, text: str, images: Sequence[str]) -> Ids:
        if not images:
            return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))
        encoded = self.processor(text=[text], images=[list(map(open_picture, images))], add_special_tokens=False)
        return tuple(map(int, encoded["input_ids"][0]))


def _parts(content: Any) -> list[dict[str, Any]]:
    return content if isinstance(content, list) else [{"type": "text", "text": content or ""}]


def template_text(template: str) -> str:
    """A chat template that is given by its text, its file or our name for it."""
    if "{" in template:
        return template
    return read_text(Path(__file__).with_name("hermes.jinja") if template == "hermes" else Path(template).expanduser())


def _calling(name: str, arguments: str) -> Message:
    call = {"id": "probe0000", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def _in_channels(message: Message) -> Message:
    """gpt-oss's template takes the reasoning apart, and beside a call it takes no other text."""
    reasoning, text = split_reasoning("".join(part.get("text", "") for part in _parts(message["content"])))
    thoughts = [message.get("reasoning_content"), reasoning, text if message.get("tool_calls") else ""]
    thinking = "\n".join(filter(None, thoughts))
    return (
        message | {"content": "" if message.get("tool_calls") else text} | ({"thinking": thinking} if thinking else {})
    )
