"""A retrieval server: ours, Search-R1's or ARLArena's."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from arlenvs._support.threads import shared
from arlenvs.errors import BackendError, FatalBackendError
from arlenvs.net.client import RefusedError, Service
from arlenvs.retrieval.interface import FACTS_HEADER, SERVED_INDEX, Passage, Retriever

_TIMEOUT_SECONDS = 120
_LARGEST_REQUEST = 256


class Remote(Retriever):
    identity = "a server"  # which one is among its facts, since it takes a request to find out

    def __init__(self, url: str) -> None:
        self._service = _service(url)
        self._takes_lists = True
        self._said: dict[str, Any] = {}

    def _facts(self) -> dict[str, Any]:
        if not self._said:
            with suppress(BackendError):  # the episodes will report it, and a finished run needs no server
                self.search("a query", 1)
        return self._said

    def _search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        if self._takes_lists:
            with suppress(RefusedError):  # ARLArena's server takes one query at a time
                parts = (queries[at : at + _LARGEST_REQUEST] for at in range(0, len(queries), _LARGEST_REQUEST))
                return [found for part in parts for found in self._ask({"queries": list(part)}, len(part), top_k)]
        results = [self._ask({"query": query}, 1, top_k)[0] for query in queries]
        self._takes_lists = False
        return results

    def _ask(self, request: dict[str, Any], count: int, top_k: int) -> list[list[Passage]]:
        # Search-R1's server fails unless it is asked for scores.
        body = request | {"topk": top_k, "return_scores": True}
        results, said = self._service.post_with_headers(body, partial(_read, count, top_k), _TIMEOUT_SECONDS)
        self._said = self._said or said
        if said != self._said:
            raise FatalBackendError(
                f"The retriever served {self._said[SERVED_INDEX]!r}, and now serves {said[SERVED_INDEX]!r}. "
                "Start it again with the first."
            )
        return results


@shared(keep=8)
def _service(url: str) -> Service:
    return Service("retriever", url, "/retrieve")


def _read(count: int, top_k: int, answer: Any, headers: Mapping[str, str]) -> tuple[list[list[Passage]], Any]:
    results = answer["result"]
    if len(results) != count or not all(isinstance(items, list) for items in results):
        raise ValueError("not one list for each query")
    passages = [
        [Passage.read(item.get("document", item), item.get("score")) for item in items[:top_k]] for items in results
    ]
    return passages, {SERVED_INDEX: "an index with no name"} | json.loads(headers.get(FACTS_HEADER, "{}"))
