"""`arlenvs index`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from arlenvs.cli.output import show


def command(
    corpus: Annotated[str, Argument(help="A table of passages, a folder of text and Markdown files, or wiki-18.")],
    out: Annotated[Path, Option(help="The index folder. The same command resumes it.")],
    kind: Annotated[str, Option(help="bm25, dense or hybrid.")] = "bm25",
    encoder: Annotated[str | None, Option(help="A sentence-transformers model; intfloat/e5-base-v2 if unset.")] = None,
    vectors: Annotated[str | None, Option(help="flat (exact, the default), hnsw (fast) or compressed (small).")] = None,
) -> None:
    """Index a corpus, for Search's retriever option and for 'arlenvs serve retriever'."""
    from arlenvs.retrieval import build_index
    from arlenvs.retrieval.manifest import IndexManifest

    choices: dict[str, Any] = {"kind": kind.lower(), "vectors": vectors and vectors.lower()}
    folder = build_index(corpus, out, encoder=encoder, **choices)
    show(f"Indexed {IndexManifest.read(folder).passages:,} passages in {folder}")
