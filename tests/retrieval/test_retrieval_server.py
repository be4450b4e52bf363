import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import arlenvs
from arlenvs.retrieval import Passage, Retriever, open_retriever
from arlenvs.retrieval.batcher import Batcher, BusyError

from support import ARLENVS, ROOT, read_jsonl, serving, wait_until

CORPUS = ROOT / "data/search/corpus.jsonl"
FERRY = read_jsonl(CORPUS)[2]


@pytest.fixture(scope="module")
def url():
    with serving("retriever", CORPUS) as address:
        yield address


def test_both_request_forms(url):
    def ask(**body):
        return httpx.post(f"{url}retrieve", json=body).json()["result"]

    assert httpx.get(f"{url}health").json()["passages"] == 4
    assert ask(query="ferry") == ask(queries=["ferry"], topk=0) == [[FERRY]]
    ([scored], nothing) = ask(queries=["ferry Tarnby", ""], topk=1, return_scores=True)
    assert (scored["document"], scored["score"] > 0, nothing) == (FERRY, True, [])
    assert ask(queries=[]) == []


@pytest.mark.parametrize(
    "body",
    [
        {},
        [],
        {"query": 1},
        {"queries": "a"},
        {"query": "x" * 2001},
        {"query": "a", "topk": 101},
        {"queries": [""] * 9000},
    ],
)
def test_bad_requests_are_refused(url, body):
    assert httpx.post(f"{url}retrieve", json=body).status_code == 422


def test_the_client_gets_what_the_index_gives(url):
    queries = ["ferry", "Skerrow lighthouse", "keeper \ud800", "nothing"] * 50
    expected = open_retriever(CORPUS).search_many(queries)
    assert open_retriever(f"{url}retrieve").search_many(queries) == expected
    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(open_retriever(url).search, queries)) == expected


@pytest.mark.parametrize("key", ["query", "queries"])
def test_the_client_speaks_to_both_original_kinds(server, key):
    def answer(request):
        body = request["body"]
        if key not in body or not body["return_scores"]:
            return 422, {"detail": "Field required"}
        queries = body[key] if key == "queries" else [body[key]]
        return 200, {"result": [[{"document": {"title": "T", "text": query}, "score": 2}] for query in queries]}

    server.answer = answer
    assert open_retriever(server.url).search_many(["a", "b"]) == [[Passage("", f'"T"\n{q}', 2)] for q in "ab"]


@pytest.mark.parametrize(
    ("answer", "message"), [((500, b"<html>Oops</html>"), "answered 500"), ((200, {"result": []}), "unexpected form")]
)
def test_a_garbled_server_is_a_backend_error_that_keeps_the_token(server, answer, message):
    server.script((*answer, {"retry-after": 0}))
    with pytest.raises(arlenvs.BackendError, match=f"^The retriever .*{message}"):
        open_retriever(f"{server.url}/secret-token").search("a")
    assert len(server.requests) == 5


def test_a_token_in_the_path():
    with serving("retriever", CORPUS, env=os.environ | {"ARLENVS_TOKEN": "secret-token"}) as address:
        assert open_retriever(address.replace("$ARLENVS_TOKEN", "secret-token")).search("ferry")
        with pytest.raises(arlenvs.FatalBackendError, match="401"):
            open_retriever(address.replace("$ARLENVS_TOKEN", "wrong-token")).search("ferry")


def test_waiting_queries_form_one_batch_repeats_are_searched_once_and_overload_is_shed():
    batches, release = [], threading.Event()

    class Slow(Retriever):
        def _search(self, queries, top_k):
            batches.append(queries)
            release.wait()
            return [[Passage(query, "")] * top_k for query in queries]

    batcher = Batcher(Slow())
    batcher.submit(["first"], 1)
    wait_until(lambda: batches)
    answers = [*batcher.submit(["a", "b", "a", "first"], 1), *batcher.submit(["c"], 2)]
    with pytest.raises(BusyError):
        batcher.submit(list(map(str, range(8192))), 1)
    release.set()
    assert ["".join(passage.id for passage in answer.result()) for answer in answers] == ["a", "b", "a", "first", "cc"]
    assert batcher.search("a", 1)
    assert batches == [["first"], ["a", "b", "c"]]


@pytest.mark.slow
def test_a_restart_in_the_middle_of_an_evaluation_loses_no_episode(tmp_path):
    def start(port):
        server = subprocess.Popen([*ARLENVS, "serve", "retriever", "builtin", "--port", port], stdout=subprocess.PIPE)
        return server, server.stdout.readline().decode().split()[-1]

    (server, url), log = start("0"), tmp_path / "episodes.jsonl"
    with ThreadPoolExecutor(1) as pool:
        try:
            options = {"data": "builtin", "split": "train", "tasks": 1500, "options": {"retriever": url}}
            running = pool.submit(arlenvs.evaluate, "search", "expert", out=tmp_path, **options)
            wait_until(lambda: log.exists() and log.stat().st_size)
            server.kill()
            server.wait()
            assert not running.done()
            server, _ = start(str(httpx.URL(url).port))
            summary = running.result().summary()
        finally:
            server.kill()
    assert (summary["finished"], read_jsonl(tmp_path / "errors.jsonl")) == (1500, [])


def search_once(messages):
    return "<search>ferry</search>"


def test_a_resumed_run_notices_another_retriever(url, server, tmp_path):
    def evaluate(address, tasks):
        options = {"retriever": address, "max_turns": 1}
        return arlenvs.evaluate("search", search_once, data="builtin", options=options, tasks=tasks, out=tmp_path)

    (recorded,) = evaluate(url, 1).manifest.environments.values()
    assert recorded.services == {"served index": open_retriever(CORPUS).identity}
    server.answer = lambda request: (200, {"result": [[]]})
    with serving("retriever", "builtin") as other:
        for address, now in [(other, "bm25 "), (server.url, "an index with no name")]:
            with pytest.raises(arlenvs.DataError, match=f"served index was 'bm25 .* and is now '{now}"):
                evaluate(address, 2)
    stored = json.loads((tmp_path / "run.json").read_text())
    del stored["environments"]["arlenvs/Search-v0"]["services"]  # as releases wrote it that did not ask
    (tmp_path / "run.json").write_text(json.dumps(stored))
    assert evaluate(url, 2).summary()["finished"] == 2


def test_a_server_that_comes_back_with_another_index_is_refused(server):
    names = ({"x-arlenvs-retriever": json.dumps({"served index": name})} for name in "aab")
    server.script(*((200, {"result": [[]]}, headers) for headers in names))
    retriever = open_retriever(server.url)
    assert retriever.search("x") == retriever.search("y") == []
    with pytest.raises(arlenvs.FatalBackendError, match="served 'a', and now serves 'b'"):
        retriever.search("z")
