"""The commands that run a server: `serve` and `view`."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from arlenvs.cli.flags import Data, EnvName, EnvOptions, Split, env_options
from arlenvs.cli.output import show
from arlenvs.errors import MissingExtraError

Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")]
app = Typer(no_args_is_help=True, help="Run a server. To be reached from other machines it needs ARLENVS_TOKEN.")


@app.callback()
def need_extra() -> None:
    if not all(map(find_spec, ("fastapi", "jinja2", "uvicorn", "websockets"))):
        raise MissingExtraError("A server", "serve")


def serve(what: str, site: Any, *, host: str, port: int, route: str = "", **more: Any) -> None:
    from arlenvs.net import server

    token = os.environ.get("ARLENVS_TOKEN") or None
    # The token itself is never printed, since the output of a server often goes to a log.
    how, path = (", with your token in place of $ARLENVS_TOKEN,", "$ARLENVS_TOKEN/") if token else ("", "")
    server.serve(site, host, port, token, lambda url: show(f"{what} is{how} at {url}/{path}{route}"), **more)


@app.command("env")
def env(
    name: EnvName,
    data: Data = None,
    split: Annotated[str | None, Option(help="Which tasks. The default is train.")] = None,
    option: EnvOptions = None,
    protocol: Annotated[str | None, Option(help="Take the environment's options from this protocol.")] = None,
    max_sessions: Annotated[int, Option(min=1, help="Connections at a time.")] = 4096,
    idle_seconds: Annotated[float, Option(min=0.01, help="Close a session that is silent for so long.")] = 1800,
    reveal: Annotated[bool, Option("--reveal", help="Hand out solve(), the expert and hidden state.")] = False,
    mcp: Annotated[bool, Option("--mcp", help="Offer it to MCP clients too, at /mcp.")] = False,
    host: Host = "127.0.0.1",
    port: Port = 8000,
) -> None:
    """Serve an environment over OpenEnv's WebSocket protocol, and with --mcp over MCP."""
    from arlenvs.rollout.spec import EnvSpec
    from arlenvs.serve.environment import LIMITS, create_app

    if mcp and not find_spec("mcp"):
        raise MissingExtraError("--mcp", "mcp")
    with EnvSpec.of(name, protocol=protocol, options=env_options(option, data, split)).env as served:
        served.check_services()
        site = create_app(served, max_sessions=max_sessions, idle_seconds=idle_seconds, reveal=reveal)
        if mcp:
            from arlenvs.serve.mcp import Episodes, with_mcp

            episodes = Episodes(served, max_episodes=max_sessions, idle_seconds=idle_seconds, reveal=reveal)
            site = with_mcp(site, episodes, served.id)
        what = f"{served.id}, split {served.split},"
        serve(what, site, host=host, port=port, route="mcp" if mcp else "", limits=LIMITS)


@app.command("webshop")
def webshop(
    data: Data = None, split: Split = None, option: EnvOptions = None, host: Host = "127.0.0.1", port: Port = 3000
) -> None:
    """Serve WebShop as a web site, for a person or a browser agent."""
    from arlenvs.envs.webshop.site.app import Visits, create_app
    from arlenvs.rollout.spec import EnvSource

    shop: Any = EnvSource.find("webshop").make(**env_options(option, data, split))
    serve("The shop", create_app(Visits(), shop.in_text()), host=host, port=port)


@app.command("sandbox")
def sandbox(
    backend: Annotated[str, Option("--sandbox", help="local, docker, docker:IMAGE or unsafe.")] = "local",
    host: Host = "127.0.0.1",
    port: Port = 8080,
) -> None:
    """Run Python for trainers that speak Sandbox Fusion's or ARLArena's protocol."""
    from arlenvs.sandbox import open_sandbox
    from arlenvs.sandbox.server import LIMITS, create_app

    chosen = open_sandbox(backend)
    chosen.run("")  # a backend that cannot work should say so now
    serve("The sandbox", create_app(chosen), host=host, port=port, limits=LIMITS)


@app.command("retriever")
def retriever(
    source: Annotated[
        str, Argument(metavar="CORPUS_OR_INDEX", help="Or a FAISS file, wiki-18-e5 or builtin. A corpus gets BM25.")
    ],
    corpus: Annotated[str | None, Option(help="The passages of a FAISS file.")] = None,
    encoder: Annotated[str | None, Option(help="The model of a FAISS file; intfloat/e5-base-v2 if unset.")] = None,
    top_k: Annotated[int, Option(min=1, max=100, help="Passages, where a request does not say.")] = 3,
    cache: Annotated[int, Option(min=0, help="How many queries to remember.")] = 10_000,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    gpu: Annotated[
        bool | None, Option(help="Hold a flat FAISS file on the GPUs; if unset, where FAISS sees any.")
    ] = None,
    download: Annotated[bool, Option("--download", help="First download a catalogue name, however large.")] = False,
) -> None:
    """Answer POST /retrieve, for Search and for trainers that speak Search-R1's or ARLArena's protocol."""
    from arlenvs.datasets import catalogue
    from arlenvs.envs.search.builtin import builtin_corpus
    from arlenvs.retrieval.opening import open_index
    from arlenvs.retrieval.server import LIMITS, create_app

    if download:
        catalogue.named(source).fetch(asked=True)
    index = open_index(builtin_corpus() if source == "builtin" else source, corpus, encoder, gpu)
    serve("The retriever", create_app(index, top_k, cache), host=host, port=port, limits=LIMITS)


def view(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder, or a folder of them.")] = Path("runs"),
    host: Host = "127.0.0.1",
    port: Port = 7070,
) -> None:
    """Read runs in a browser, episode by episode. To be reached from other machines it needs ARLENVS_TOKEN."""
    need_extra()
    from arlenvs.serve.viewer.server import LIMITS, create_app

    serve("The viewer", create_app(folder), host=host, port=port, limits=LIMITS)
