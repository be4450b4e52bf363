"""`arlenvs serve`."""

import os
from typing import Annotated, Any

import typer

from arlenvs.cli.arguments import Data, EnvOptions, Split, given, settings
from arlenvs.cli.output import show
from arlenvs.core import registry
from arlenvs.core.errors import MissingExtraError

app = typer.Typer(no_args_is_help=True, help="Run a server. To be reached from other machines it needs ARLENVS_TOKEN.")

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]


@app.command("webshop")
def webshop(
    data: Data = None, split: Split = None, option: EnvOptions = None, host: Host = "127.0.0.1", port: Port = 3000
) -> None:
    """Serve WebShop as a web site, for a person or a browser agent."""
    try:
        from arlenvs.envs.webshop.site.app import Visits, create_app
    except ImportError:
        raise MissingExtraError("arlenvs serve", "serve") from None
    env: Any = registry.make(registry.resolve("webshop"), **settings("-o", option) | given(data=data, split=split))
    _serve("The shop", create_app(Visits(), env), host, port)


@app.command("sandbox")
def sandbox(
    backend: Annotated[str, typer.Option("--sandbox", help="local, docker, docker:IMAGE or unsafe.")] = "local",
    host: Host = "127.0.0.1",
    port: Port = 8080,
) -> None:
    """Run Python for trainers that speak Sandbox Fusion's or ARLArena's protocol."""
    from arlenvs.sandbox import open_sandbox

    try:
        from arlenvs.sandbox.server import LIMITS, create_app
    except ImportError:
        raise MissingExtraError("arlenvs serve", "serve") from None
    chosen = open_sandbox(backend)
    chosen.run("")  # a backend that cannot work should say so now
    _serve("The sandbox", create_app(chosen), host, port, limits=LIMITS)


@app.command("retriever")
def retriever(
    source: Annotated[
        str, typer.Argument(metavar="CORPUS_OR_INDEX", help="Or a FAISS file, or builtin. A corpus gets BM25.")
    ],
    corpus: Annotated[str | None, typer.Option(help="The passages of a FAISS file.")] = None,
    encoder: Annotated[
        str | None, typer.Option(help="The model of a FAISS file; intfloat/e5-base-v2 if unset.")
    ] = None,
    top_k: Annotated[int, typer.Option(min=1, max=100, help="Passages, where a request does not say.")] = 3,
    cache: Annotated[int, typer.Option(min=0, help="How many queries to remember.")] = 10_000,
    host: Host = "127.0.0.1",
    port: Port = 8000,
) -> None:
    """Answer POST /retrieve, for Search and for trainers that speak Search-R1's or ARLArena's protocol."""
    from arlenvs.envs.search.builtin import builtin_corpus
    from arlenvs.retrieval.opening import open_index

    try:
        from arlenvs.retrieval.server import LIMITS, create_app
    except ImportError:
        raise MissingExtraError("arlenvs serve", "serve") from None
    index = open_index(builtin_corpus() if source == "builtin" else source, corpus, encoder)
    _serve("The retriever", create_app(index, top_k, cache), host, port, limits=LIMITS)


def _serve(what: str, site: Any, host: str, port: int, **more: Any) -> None:
    try:
        from arlenvs.net.server import serve
    except ImportError:
        raise MissingExtraError("arlenvs serve", "serve") from None
    token = os.environ.get("ARLENVS_TOKEN") or None
    serve(site, host, port, token, lambda url: show(f"{what} is at {url}/{'$ARLENVS_TOKEN/' if token else ''}"), **more)
