"""A retriever over HTTP, in the request forms of Search-R1 and of ARLArena."""

import asyncio
import json
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, Field

from arlenvs.errors import BackendError
from arlenvs.net import guard
from arlenvs.net.server import json_answer, refusal
from arlenvs.retrieval.batcher import Batcher, BusyError
from arlenvs.retrieval.index import Index
from arlenvs.retrieval.interface import FACTS_HEADER, SERVED_INDEX, Passage, check_request
from arlenvs.retrieval.opening import GATHERING_SECONDS

LIMITS = guard.RequestLimits(body_bytes=16 << 20, requests=2048)

# Search-R1 sends the queries of a whole training batch at once.
_MOST_QUERIES = 8192
_MOST_PASSAGES = 100_000


class _Ask(BaseModel):
    query: str | None = None
    queries: list[str] | None = Field(None, max_length=_MOST_QUERIES)
    topk: int | None = None
    return_scores: bool | None = False

    def checked(self, usual_top_k: int) -> tuple[list[str], int]:
        queries = self.queries if self.queries is not None or self.query is None else [self.query]
        if queries is None:
            raise ValueError("Give query or queries.")
        top_k = self.topk or usual_top_k
        check_request(queries, top_k)
        if len(queries) * top_k > _MOST_PASSAGES:
            raise ValueError(f"One request may ask for {_MOST_PASSAGES} passages in all.")
        return queries, top_k


def create_app(index: Index, top_k: int, cache: int) -> FastAPI:
    app = FastAPI(openapi_url=None)
    batcher = Batcher(index, cache, 0 if index.dense is None else GATHERING_SECONDS)
    facts = {FACTS_HEADER: json.dumps({SERVED_INDEX: index.identity} | index._facts())}

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "healthy", "index": index.identity, "passages": index.manifest.passages}

    @app.post("/retrieve")
    async def retrieve(request: Request) -> Response:
        try:
            ask = _Ask.model_validate(json.loads(await request.body()))
            answers = batcher.submit(*ask.checked(top_k))
            results = [answer.result() if answer.done() else await asyncio.wrap_future(answer) for answer in answers]
        except (ValueError, RecursionError) as error:
            return refusal(error)
        except BusyError as error:
            return json_answer({"detail": str(error)}, 503, {"retry-after": "1"})
        except BackendError as error:
            return json_answer({"detail": str(error)}, 500)
        items = [[_item(passage, bool(ask.return_scores)) for passage in found] for found in results]
        return json_answer({"result": items}, headers=facts)

    return app


def _item(passage: Passage, with_score: bool) -> dict[str, Any]:
    document = {"id": passage.id, "contents": passage.contents}
    return {"document": document, "score": passage.score} if with_score else document
