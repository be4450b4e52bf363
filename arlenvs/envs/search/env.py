"""Question answering over a retriever, as an environment."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field

from arlenvs._support.settings import Location
from arlenvs.core.env import Options
from arlenvs.core.types import Advice, Start, Step, Task
from arlenvs.datasets.catalogue import Dataset, locate
from arlenvs.datasets.columns import SplitFiles, TaskTable
from arlenvs.envs.question_tables import Layout
from arlenvs.envs.questions import Generated, QuestionEnv
from arlenvs.envs.search.builtin import SPLIT_SIZES, VERSION, advise, builtin_corpus, builtin_question, builtin_tasks
from arlenvs.envs.search.measures import Scores, scores
from arlenvs.envs.search.prompt import SearchPrompt, write_results
from arlenvs.envs.search.question_files import Question, given_question, load_questions, question_files
from arlenvs.errors import OptionError
from arlenvs.retrieval import Retriever, open_retriever
from arlenvs.retrieval.corpus import named_corpus
from arlenvs.retrieval.interface import MAX_QUERY_CHARS, MAX_TOP_K
from arlenvs.retrieval.published import needs_corpus

_COMMAND = re.compile(r"\s*(search|answer)\s*\[(.*)\]\s*", re.IGNORECASE | re.DOTALL | re.ASCII)
_SUBMITTED_CHARS = 2000


class SearchOptions(Options):
    retriever: Any = Field(None, description="a corpus, an index, a server's URL or a Python object")
    top_k: int = Field(3, ge=1, le=MAX_TOP_K, description="passages for a search")
    passage_chars: int = Field(1000, ge=20, description="where a passage is cut")
    score: Literal["exact_match", "f1", "substring"] = Field("exact_match", description="or f1 or substring")
    corpus: Location | None = Field(None, description="the passages of a published FAISS file")
    encoder: Location | None = Field(None, description="the model of a published FAISS file")
    question_column: str | None = Field(None, description="where the usual names do not fit")
    answer_column: str | None = Field(None, description="where the usual names do not fit")
    encoding: str | None = Field(None, description="of the questions' text, where the guess is wrong")

    # These count by content: through the retriever's identity and the data's fingerprint.
    neutral = ("retriever", "corpus", "encoder", "question_column", "answer_column", "encoding")
    for_listing = {"retriever": lambda query, top_k: [], "corpus": None, "encoder": None}  # noqa: RUF012


class State(NamedTuple):
    searches: int = 0
    seen: tuple[tuple[str, str], ...] = ()  # each query with its results, where there is an expert to read them
    scores: Scores = Scores()


class SearchEnv(QuestionEnv[State]):
    """Answer a question by searching a collection of passages."""

    options_type = SearchOptions
    options: SearchOptions
    prompt = SearchPrompt
    _generated = Generated(list(SPLIT_SIZES), builtin_tasks, f"builtin-{VERSION}")

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.fixed_info = {"max_turns": self.max_turns}
        self._retriever = self._open_retriever()

    def default_max_turns(self) -> int:
        return 4

    def rule_options(self) -> dict[str, Any]:
        is_own = self._files is None and self.options.retriever is None and self.options.corpus is None
        return super().rule_options() | {"retriever": "builtin" if is_own else self._retriever.identity}

    def check_services(self) -> None:
        self._retriever.search("a query", self.options.top_k)

    def _service_facts(self) -> dict[str, Any]:
        return self._retriever._facts()

    def choose_task(self, options: Mapping[str, Any]) -> Task:
        return given_question(options) if "question" in options else super().choose_task(options)

    def start(self, task: Task) -> Start[State]:
        self._question = task.data if isinstance(task.data, Question) else builtin_question(*task.data)
        return Start(State(), self._question.text, self._question.text)

    def transition(self, state: State, command: str) -> Step[State]:
        parts = _COMMAND.fullmatch(command)
        if parts is None:
            return Step(state, "That is neither a search nor an answer.", valid=False)
        text = parts[2].strip()
        return self._search(state, text) if parts[1].lower() == "search" else self._answer(state, text)

    def metrics(self) -> Mapping[str, float]:
        return self.state.scores._asdict() | {"searches": self.state.searches}

    def expert(self) -> Advice | None:
        can_play = self.has("expert") and "stop_reason" not in self.info
        return advise(self.info["instruction"], self.state.seen) if can_play else None

    @cached_property
    def _location(self) -> tuple[Path, Dataset | None]:
        return locate("search", self.data)

    def _find_files(self) -> SplitFiles:
        return question_files(self._location[0])

    def _table(self, files: SplitFiles, split: str) -> TaskTable:
        prefix, dataset = "question/" if split == "all" else f"{split}/", self._location[1]
        layout = Layout(self.options.question_column, self.options.answer_column, self.options.encoding)
        return load_questions(files[split], prefix, dataset.name if dataset else None, layout)

    def _winning_command(self) -> str:
        return f"answer[{self._question.golds[0]}]"

    def _open_retriever(self) -> Retriever:
        source, corpus = self.options.retriever, self.options.corpus
        if source is None or (corpus is None and needs_corpus(source)):
            corpus = corpus or self._own_corpus()
        if source is None:
            source, corpus = corpus, None
        if source is None:
            raise OptionError(
                f"{self.data} has questions but no corpus. Set retriever to a corpus, an index or a server's URL. "
                "Papers search wiki-18, which 'arlenvs data list' describes."
            )
        return open_retriever(source, corpus=corpus, encoder=self.options.encoder)

    def _own_corpus(self) -> Any:
        if self._files is None:
            return builtin_corpus()
        return named_corpus(self._location[0]) if self._location[0].is_dir() else None

    def _search(self, state: State, query: str) -> Step[State]:
        if not 0 < len(query) <= MAX_QUERY_CHARS:
            problem = f"A query may have {MAX_QUERY_CHARS} characters." if query else "The query is empty."
            return Step(state, problem, valid=False)
        results = write_results(self._retriever.search(query, self.options.top_k), self.options.passage_chars)
        return Step(State(state.searches + 1, () if self._files else (*state.seen, (query, results))), results)

    def _answer(self, state: State, answer: str) -> Step[State]:
        earned = scores(answer, self._question.golds)
        score, submitted = getattr(earned, self.options.score), answer[:_SUBMITTED_CHARS] or None
        state = state._replace(scores=earned)
        return Step(state, "", score, True, bool(earned.exact_match), score, bool(answer), submitted=submitted)
