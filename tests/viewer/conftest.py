"""One folder of runs, one server over it and one browser serve all the viewer's tests."""

import shutil
import subprocess
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import sync_playwright

import arlenvs

from support import ARLENVS, unavailable

MARKUP = (
    '</script></pre><script>document.title="ran"</script><img src=x onerror="document.title=1">'
    '<a href="elsewhere">a link</a><!-- &amp; {{7*7}}'
)


def _play(folder, policy="expert", env="sokoban", **more):
    settings = {"data": "builtin", "tasks": 6, "concurrency": 1, "progress": False, "options": {"max_turns": 12}}
    return arlenvs.evaluate(env, policy, out=folder, **settings | more).path


@contextmanager
def _viewing(folder, **popen):
    with subprocess.Popen(
        [*ARLENVS, "view", folder, "--port", "0"], stdout=subprocess.PIPE, text=True, **popen
    ) as view:
        try:
            yield view.stdout.readline().split()[-1]
        finally:
            view.terminate()


@pytest.fixture(scope="session")
def play():
    return _play


@pytest.fixture(scope="session")
def viewing():
    return _viewing


@pytest.fixture(scope="session")
def markup():
    return MARKUP


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    _play(folder / "expert")
    _play(folder / "markup", lambda messages: f"<think>{MARKUP}</think>{MARKUP}\ud800\x00<action>{MARKUP}</action>")
    _play(folder / "group/house", env="alfworld", tasks=12, options={})
    return folder


@pytest.fixture
def copy(runs, request):
    """A copy of the expert's run that a test may change, in the served folder."""
    folder = shutil.copytree(runs / "expert", runs / request.node.originalname)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def site(runs):
    with _viewing(runs) as url:
        yield url


@pytest.fixture(scope="session")
def ask(site):
    with httpx.Client(base_url=site, timeout=60) as client:

        def ask(name, status=200, **query):
            response = client.get(f"api/{name}", params=query)
            assert response.status_code == status, response.text
            return response.json()

        yield ask


# Not for the session: while Playwright is open, its event loop counts as running in this thread.
@pytest.fixture(scope="module")
def browser(runs):
    chromium = shutil.which("chromium") or unavailable("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """It fails its test on a script's error, or on anything that the security policy had to block."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    yield page
    page.close()
    assert faults == []
