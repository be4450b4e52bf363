"""Indexes a corpus with tantivy, and times single queries that also read their passages.

It drops the same stop words, stems, and stores the passages. It keeps no positions and counts no matches, which
lets it skip blocks of postings.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import tantivy

request = json.load(sys.stdin)
analyzer = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
for step in (tantivy.Filter.lowercase(), tantivy.Filter.stopword("english"), tantivy.Filter.stemmer("english")):
    analyzer = analyzer.filter(step)
analyzer = analyzer.build()
builder = tantivy.SchemaBuilder().add_text_field("text", stored=True, tokenizer_name="english", index_option="freq")
schema = builder.build()


def search(searcher: tantivy.Searcher, query: str) -> list[str]:
    terms = [tantivy.Query.term_query(schema, "text", term, "freq") for term in analyzer.analyze(query)]
    either = tantivy.Query.boolean_query([(tantivy.Occur.Should, term) for term in terms])
    return [searcher.doc(address)["text"][0] for _, address in searcher.search(either, request["k"], count=False).hits]


with tempfile.TemporaryDirectory() as folder, Path(request["corpus"]).open() as lines:
    started, index = time.perf_counter(), tantivy.Index(schema, folder)
    index.register_tokenizer("english", analyzer)
    writer = index.writer(heap_size=2_000_000_000)  # few segments, which makes its searches faster
    for line in lines:
        writer.add_document(tantivy.Document(text=json.loads(line)["contents"]))
    writer.commit()
    writer.wait_merging_threads()
    indexing = time.perf_counter() - started
    index.reload()
    searcher, times = index.searcher(), []
    for queries in request["rounds"]:
        started = time.perf_counter()
        found = [search(searcher, query) for query in queries]
        times.append((time.perf_counter() - started) / len(queries))
        assert sum(map(len, found)) > 0.9 * request["k"] * len(queries)
    print(json.dumps({"indexing": indexing, "rounds": times}))
