"""The tools that come with the package, and the entries of `tools=` as sources."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from arlenvs._support.settings import load_object
from arlenvs.envs.math import interpreter
from arlenvs.envs.search.builtin import builtin_corpus
from arlenvs.envs.search.prompt import write_results
from arlenvs.errors import BuiltinDataWarning, MissingExtraError, OptionError, unknown
from arlenvs.retrieval import open_retriever
from arlenvs.retrieval.corpus import named_corpus
from arlenvs.retrieval.interface import MAX_QUERY_CHARS
from arlenvs.sandbox import Limits, open_sandbox
from arlenvs.tools.signatures import Signature, WrongArgumentsError
from arlenvs.tools.sources import ClassSource, Context, FunctionSource, Result, Source

OWN_TOOLS = ("python", "search")
# The key of a row under which the path of its attached file stands.
ATTACHMENT = "attachment_path"

_PASSAGES = 3
_PASSAGE_CHARS = 1000


def sources_for(
    entries: Iterable[Any], *, sandbox: str, retriever: Any, folder: Path | None, replay_mcp: bool
) -> Iterator[Source]:
    """A source for each entry of `tools=`. `folder` is the data's, which may hold a corpus.

    Raises:
        OptionError: An entry names nothing, or cannot be a tool.
        FatalBackendError: An MCP server does not start.
    """
    again = partial(sources_for, sandbox=sandbox, retriever=retriever, folder=folder, replay_mcp=replay_mcp)
    for entry in entries:
        if isinstance(entry, Source):
            yield entry
        elif isinstance(entry, list | tuple):
            yield from again(entry)
        elif inspect.isroutine(entry) or isinstance(entry, partial):
            yield FunctionSource(entry)
        elif not isinstance(entry, str):
            yield ClassSource(entry)
        elif entry.lower() == "python":
            yield PythonTool(sandbox)
        elif entry.lower() == "search":
            yield SearchTool(retriever, folder)
        elif entry.startswith("mcp:"):
            yield _mcp_source(entry.removeprefix("mcp:").strip(), replay_mcp)
        elif ":" in entry and "://" not in entry:
            yield from again([load_object(entry)])
        else:
            problem = unknown("tool", entry.partition("://")[0], OWN_TOOLS)
            raise OptionError(f"{problem} Your own is module:name, and a server is mcp:COMMAND or mcp:URL.")


class _OwnTool(Source):
    """One tool whose back end has limits of its own, so that waiting for that costs it no time."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._signature = Signature(partial(self.run, context=None), name=name)
        self.specs = [self._signature.spec]

    run: Callable[..., Result]

    def call(self, holder: None, tool: str, arguments: dict[str, Any], context: Context) -> Result:
        try:
            result: Result = self._signature.call(partial(self.run, context=context), arguments)
        except WrongArgumentsError as error:
            return Result(f"Error: {error}", failed=True, valid=False)
        return result


class PythonTool(_OwnTool):
    def __init__(self, sandbox: str) -> None:
        super().__init__("python")
        self._sandbox = open_sandbox(sandbox)

    def run(self, code: str, *, context: Context) -> Result:
        """Run a Python program and see what it prints. It has numpy and sympy, and starts afresh each time.

        Args:
            code: The whole program.
        """
        attached = context.row.get(ATTACHMENT)
        files = {attached.name: attached.read_bytes()} if isinstance(attached, Path) else {}
        limits = Limits(context.seconds, context.seconds)
        result = self._sandbox.run(interpreter.program([code]), limits, files=files)
        text = interpreter.output(result, limits) or "The program printed nothing."
        return Result(text, failed=result.status != "ok")

    def check(self) -> None:
        self._sandbox.run("pass")


class SearchTool(_OwnTool):
    def __init__(self, retriever: Any, folder: Path | None) -> None:
        super().__init__("search")
        source = retriever or (named_corpus(folder) if folder and folder.is_dir() else None)
        if source is None:
            message = "The tool search reads the built-in, made-up corpus. Set retriever to yours, or to 'builtin'."
            warnings.warn(message, BuiltinDataWarning, stacklevel=2)
        is_builtin = source in (None, "builtin")
        self._retriever = open_retriever(builtin_corpus() if is_builtin else source)
        self.identity = "builtin" if is_builtin else self._retriever.identity

    def run(
        self, query: Annotated[str, Field(min_length=1, max_length=MAX_QUERY_CHARS)], *, context: Context
    ) -> Result:
        """Search a collection of passages.

        Args:
            query: What to look for.
        """
        return Result(write_results(self._retriever.search(query, _PASSAGES), _PASSAGE_CHARS))

    def check(self) -> None:
        self._retriever.search("a query", _PASSAGES)

    def facts(self) -> dict[str, Any]:
        """What a run records about its retriever."""
        return self._retriever._facts()


class ReadFileTool(_OwnTool):
    def __init__(self) -> None:
        super().__init__("read_attachment")

    def run(self, start: Annotated[int, Field(ge=0)] = 0, *, context: Context) -> Result:
        """Read the attached file, if it is text. A program that the python tool runs finds any file in its folder.

        Args:
            start: How many characters to skip.
        """
        attached = context.row.get(ATTACHMENT)
        if not isinstance(attached, Path):
            return Result("Error: This task has no attached file.", failed=True)
        try:
            text = attached.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            return Result(f"Error: {attached.name} is not text in UTF-8.", failed=True)
        end = start + context.chars * 4 // 5  # so that the note fits too
        return Result(text[start:end] + (f"\n[It goes on at start={end}.]" if end < len(text) else ""))


def _mcp_source(target: str, replay: bool) -> Source:
    try:
        from arlenvs.tools.mcp import McpSource
    except ImportError:
        raise MissingExtraError("An MCP server", "mcp") from None
    return McpSource(target, can_replay=replay)
