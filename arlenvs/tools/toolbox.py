"""The tools of an environment, and what one episode keeps of them."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from arlenvs.core.calls import Call
from arlenvs.errors import BackendError, OptionError
from arlenvs.tools.env import no_such_tool
from arlenvs.tools.sources import ClassSource, Context, Result, Source
from arlenvs.tools.time_limit import Runner, TimeLimitError


class PastCall(NamedTuple):
    """A call with its result. An episode's calls are its state: all else can be made again from them."""

    tool: str
    arguments: str  # as JSON
    result: str
    failed: bool
    valid: bool
    late: bool


class Toolbox:
    """Sources whose tools have distinct names. It is shared by all episodes.

    Raises:
        OptionError: Two tools have one name.
    """

    def __init__(self, sources: Iterable[Source], *, seconds: float, chars: int) -> None:
        self.sources = list(sources)
        self.seconds = seconds
        self.chars = chars
        self.specs = [spec for source in self.sources for spec in source.specs]
        self.source_of: dict[str, Source] = {}
        classes = Counter(source.class_name for source in self.sources if isinstance(source, ClassSource))
        for name in (name for name, count in classes.items() if count > 1):
            raise OptionError(f"Two classes of tools are called {name!r}, and a check knows them by name. Rename one.")
        for source in self.sources:
            for name in (spec["name"] for spec in source.specs):
                if name in self.source_of:
                    raise OptionError(
                        f"Two tools are called {name!r}, from {self.source_of[name].name} and from {source.name}. "
                        "Rename one, or leave one out."
                    )
                self.source_of[name] = source

    def changing(self, source: Source, past: Sequence[PastCall]) -> list[PastCall]:
        """The calls that have made the state of `source` what it is."""
        return [
            call for call in past if call.valid and self.source_of.get(call.tool) is source and source.keeps(call.tool)
        ]

    def check_replay(self, past: Sequence[PastCall]) -> None:
        """Refuse to fork or restore an episode whose state can be neither copied nor safely made again."""
        for source in self.sources:
            if not source.can_replay and (calls := self.changing(source, past)):
                raise OptionError(
                    f"This episode cannot be forked or restored. It has called {calls[0].tool}, which may have changed "
                    f"the state of {source.name}, and an MCP server cannot be copied. If that state lives in the "
                    "server's own process, set replay_mcp=true, and a fork repeats the calls on a server of its own."
                )


class Session:
    """One episode's instances and connections. Each is made when it is first needed, and catches up with the past."""

    def __init__(self, toolbox: Toolbox, row: Mapping[str, Any]) -> None:
        self._toolbox = toolbox
        self._holders: dict[Source, Any] = {}
        self.context = Context(row, Runner(), seconds=toolbox.seconds, chars=toolbox.chars)

    def call(self, call: Call, past: Sequence[PastCall]) -> PastCall:
        """Make a call, after those of `past`. Whatever the model did wrong is told in the result.

        Raises:
            BackendError: The tool raised one, or its server is dead.
        """
        name = call["name"]
        arguments = call["arguments"]
        written = json.dumps(arguments)  # before the tool can change them
        source = self._toolbox.source_of.get(name)
        if source is None:
            result = Result(no_such_tool(name, self._toolbox.source_of), failed=True, valid=False)
        elif not isinstance(arguments, dict):
            result = Result(f"Error: The arguments of {name} must be one JSON object.", failed=True, valid=False)
        else:
            # Once an episode has changed a server, it must read from that same one.
            needs_holder = source.keeps(name) or self._toolbox.changing(source, past)
            result = self._run(source, self._holder(source, past) if needs_holder else None, name, arguments)
        return PastCall(name if source else "", written, *result)

    def instances(self, past: Sequence[PastCall]) -> dict[str, Any]:
        """The episode's instance of each class, by the class's name."""
        classes = (source for source in self._toolbox.sources if isinstance(source, ClassSource))
        return {source.class_name: self._holder(source, past) for source in classes}

    def fork(self) -> Self:
        """A session with copies of the instances. What cannot be copied, it makes again when it needs it."""
        twin = type(self)(self._toolbox, self.context.row)
        copies = ((source, source.copy(holder)) for source, holder in self._holders.items())
        twin._holders = {source: holder for source, holder in copies if holder is not None}
        return twin

    def release(self) -> None:
        """Close the connections. Instances stay, so that an episode which has ended can still be forked by copy."""
        kept = ((source, source.release(holder)) for source, holder in self._holders.items())
        self._holders = {source: holder for source, holder in kept if holder is not None}

    def forget(self) -> None:
        """Drop all state, which a step that failed half way has left ahead of the episode."""
        self.release()
        self._holders = {}

    def _holder(self, source: Source, past: Sequence[PastCall]) -> Any:
        if source not in self._holders:
            earlier = self._toolbox.changing(source, past)
            self._toolbox.check_replay(earlier)
            self._holders[source] = source.open(self.context)
            for call in (call for call in earlier if not call.late):
                result = self._run(source, self._holders[source], call.tool, json.loads(call.arguments))
                if result.text != call.result:
                    raise BackendError(
                        f"The state of {source.name} cannot be made again: when its calls were repeated, {call.tool} "
                        f"gave {result.text!r:.100} in place of {call.result!r:.100}."
                    )
        return self._holders[source]

    def _run(self, source: Source, holder: Any, tool: str, arguments: dict[str, Any]) -> Result:
        try:
            text, failed, valid, _ = source.call(holder, tool, arguments, self.context)
        except TimeLimitError:
            self._leave_thread()
            text = f"Error: {tool} did not finish within its limit of {self.context.seconds:g} s."
            return Result(text, failed=True, late=True)
        limit = self.context.chars
        if len(text) > limit:
            note = f"[... cut here, since a result has a limit of {limit:,} characters ...]"
            text = f"{text[: limit // 2]}\n{note}\n{text[-limit // 2 :]}"
        return Result(text.encode(errors="replace").decode(), failed, valid)  # a lone surrogate cannot be stored

    def _leave_thread(self) -> None:
        """An instance that cannot be copied may belong to the thread that was given up, so it is made again."""
        for source, holder in list(self._holders.items()):
            if isinstance(source, ClassSource) and source.copy(holder) is None:
                del self._holders[source]
