import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

import arlenvs

from support import ROOT, cli, read_jsonl, serving, unavailable, wait_until, webshop

NASTY = '<script>document.title="x"</script><img src=x onerror=alert(1)> & "{{7*7}}"'


@pytest.fixture(scope="module")
def chromium():
    return shutil.which("chromium") or unavailable("Chromium is not installed")


@pytest.fixture(scope="module")
def nasty_shop(tmp_path_factory):
    folder = shutil.copytree(ROOT / "data/webshop", tmp_path_factory.mktemp("site") / "shop")
    items = json.loads((folder / "items_shuffle.json").read_text())
    items[2] |= {
        "name": f"Kettle {NASTY}",
        "full_description": NASTY,
        "customization_options": {NASTY: [{"value": '"><b>\\'}]},
    }
    (folder / "items_shuffle.json").write_text(json.dumps(items))
    return folder


@pytest.fixture(scope="module")
def site(nasty_shop):
    with serving("webshop", "--data", nasty_shop, "--split", "all") as url:
        yield url


def test_a_person_shops_and_sees_the_score_and_product_text_stays_text(site, chromium):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(site)
        page.get_by_role("link", name="color: blue").click()
        for query, clicks in (
            ("kettle", ["EX00000003", "Description"]),
            ("enamel mug", ["EX00000001", "blue", "Buy Now"]),
        ):
            page.get_by_role("textbox").fill(query)
            page.get_by_role("button", name="Search", exact=True).click()
            for name in clicks:
                page.get_by_role("button", name=name).click()
                page.wait_for_load_state()
                assert (NASTY in page.inner_text("main")) == (query == "kettle")
                assert page.locator("script, img, b").count() == 0
        assert page.inner_text("#score") == "1.0"
        assert httpx.get(f"{page.url}/info").json()["success"]


@pytest.fixture
def tabs(site, chromium):
    """Two tabs of one visit, on the results of a search."""
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=chromium).new_context(
            viewport={"width": 800, "height": 300}
        )
        first, second = context.new_page(), context.new_page()
        first.goto(f"{site}task/0")
        first.get_by_role("textbox").fill("enamel mug")
        first.keyboard.press("Enter")
        expect(first.locator(".results")).to_be_visible()
        second.goto(first.url)
        yield first, second


def test_a_form_from_an_earlier_turn_costs_nothing_and_shows_the_present_page(tabs):
    first, second = tabs
    first.locator(".title").first.dblclick()
    expect(first.locator("h1")).to_contain_text("Mug")
    second.reload()
    second.get_by_role("button", name="Back to Search").click()
    expect(second.locator("h1")).to_have_text("Find a product")
    first.get_by_role("button", name="Buy Now").click()
    expect(first.get_by_role("status")).to_contain_text("did nothing and used no turn")
    expect(first.locator("h1")).to_have_text("Find a product")
    assert httpx.get(f"{first.url}/info").json()["turn"] == 3


def test_a_picked_option_is_pressed_and_stays_in_view_and_back_is_explained(tabs):
    page, _ = tabs
    page.get_by_role("button", name="EX00000001").click()
    page.get_by_role("button", name="blue", exact=True, pressed=False).click()
    expect(page.get_by_role("button", name="blue", exact=True, pressed=True)).to_be_in_viewport()
    assert page.evaluate("scrollY") > 0
    expect(page.get_by_role("status")).to_have_count(0)
    page.go_back()
    expect(page.get_by_role("status")).to_contain_text("Back cannot undo a turn")


def test_errors_keep_their_form_and_name_no_folder(site, nasty_shop):
    assert "expired" in httpx.get(f"{site}visit/none/info").json()["detail"]
    page = httpx.get(f"{site}task/99").text
    assert ("no such task" in page, nasty_shop.parent.name in page) == (True, False)


def test_visits_are_apart_and_end_at_the_turn_limit(site):
    one, other = (httpx.get(f"{site}task/0", follow_redirects=True).url for _ in range(2))
    pages = [httpx.post(one, data={"click": "nothing"}, follow_redirects=True).text for _ in range(16)]
    assert ("not possible" in pages[0], "run out of turns" in pages[-1]) == (True, True)
    assert [httpx.get(f"{visit}/info").json()["turn"] for visit in (one, other)] == [15, 0]


@pytest.mark.parametrize(
    ("method", "path", "request_parts", "status"),
    [
        ("GET", "task/99", {}, 404),
        ("GET", "visit/none", {}, 404),
        ("GET", "?start=-5", {}, 200),
        ("POST", "visit/none", {"content": b"\xff=&&"}, 400),
        ("POST", "visit/none", {"content": b"x" * 200_000}, 413),
        ("POST", "visit/none", {"content": iter([b"x" * 100_000] * 2)}, 413),
        ("GET", "", {"headers": {"origin": "http://other.example"}}, 403),
        ("GET", "", {"headers": {"sec-fetch-site": "cross-site"}}, 403),
        ("GET", "", {"headers": {"host": "other.example"}}, 403),
    ],
)
def test_bad_requests_are_refused(site, method, path, request_parts, status):
    assert httpx.request(method, site + path, **request_parts).status_code == status


def test_too_many_slow_requests_are_shed_and_the_server_recovers(site):
    address = ("127.0.0.1", httpx.URL(site).port)
    stalled = [socket.create_connection(address) for _ in range(256)]
    for connection in stalled:
        connection.sendall(b"POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: 5\r\n\r\n")
    wait_until(lambda: httpx.get(site).status_code == 503)
    for connection in stalled:
        connection.close()
    wait_until(lambda: httpx.get(site).status_code == 200)


def test_a_token_goes_in_a_header_or_the_path(nasty_shop):
    with serving("webshop", "--data", nasty_shop, env=os.environ | {"ARLENVS_TOKEN": "open-sesame"}) as shown:
        url = shown.removesuffix("$ARLENVS_TOKEN/")
        assert [httpx.get(url + path).status_code for path in ("", "wrong-token/")] == [401, 401]
        assert httpx.get(url, headers={"authorization": "Bearer open-sesame"}).status_code == 200
        assert httpx.get(f"{url}open-sesame/", headers={"authorization": "Bearer open-sesame"}).status_code == 200
        assert "in place of $ARLENVS_TOKEN" in httpx.get(shown).text
        visit = httpx.get(f"{url}open-sesame/task/0", follow_redirects=True)
        assert (visit.status_code, visit.url.path.startswith("/open-sesame/visit/")) == (200, True)


def test_other_addresses_need_a_token_and_a_taken_port_is_named(site):
    assert "ARLENVS_TOKEN" in cli("serve", "webshop", "--host", "0.0.0.0", code=2).stderr
    assert "--port" in cli("serve", "webshop", "--port", httpx.URL(site).port, code=2).stderr


def test_a_missing_browser_says_how_to_install_it():
    with pytest.raises(arlenvs.DataError, match=r"no-such-browser.*install chromium"):
        webshop(browser=True, chromium="no-such-browser")
    with pytest.raises(ValueError, match="browser=True"):
        webshop(render_mode="rgb_array")
    with pytest.raises(ValueError, match="no pictures"):
        arlenvs.Chat(webshop(), images=True)


def test_the_browser_plays_odd_options_and_gives_screenshots(nasty_shop, chromium):
    env, text = webshop(data=nasty_shop, browser=True, render_mode="rgb_array"), webshop(data=nasty_shop)
    assert env.reset(seed=0) == text.reset(seed=0)
    pictures = [env.render()]
    for command in ("search[ kettle é&=]", "click[ex00000003]", 'click["><b>\\]', "click[?]", "search[kettle\0]"):
        assert env.step(command) == text.step(command)
        pictures.append(env.render())
    assert env.snapshot() == text.snapshot()
    assert (pictures[0].shape, len({picture.tobytes() for picture in pictures})) == ((768, 1024, 3), 6)


@pytest.mark.slow
def test_the_browser_outlasts_ctrl_c_and_its_own_crash(chromium):
    script = """
import os, signal, psutil, gymnasium, arlenvs
signal.signal(signal.SIGINT, lambda *_: None)
env = gymnasium.make("arlenvs/WebShop-v0", data="builtin", browser=True)
env.reset()
os.killpg(0, signal.SIGINT)
print("Page 1" in env.step("search[stools]")[0])
psutil.Process().children()[0].children()[0].kill()
print("Page 2" in env.step("click[next >]")[0])"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], start_new_session=True, timeout=300) == b"True\nTrue\n"
    )


@pytest.mark.slow
def test_an_evaluation_with_screenshots(chromium):
    run = arlenvs.evaluate(
        "webshop", "expert", data=ROOT / "data/webshop", options={"browser": True}, chat={"images": True}, tasks=2
    )
    assert [episode.success for episode in run.episodes()] == [True, True]
    assert len(list((run.path / "images").iterdir())) >= 8


@pytest.mark.slow
def test_recorded_episodes_give_the_same_rewards_in_chromium(reference, chromium):
    def replay(episode):
        goals = "human" if episode["human_goals"] else "synthetic"
        env = webshop(data=reference / "webshop", split="all", goals=goals, max_turns=999, browser=True)
        env.reset(options={"task": episode["goal_index"]})
        return [env.step(step["action"])[:2] for step in episode["steps"]]

    episodes = read_jsonl(reference / "webshop/episodes.jsonl.gz")[::7]
    with ThreadPoolExecutor(8) as pool:
        played = list(pool.map(replay, episodes))
    assert played == [[(step["observation"], step["reward"]) for step in episode["steps"]] for episode in episodes]
    assert len(played) >= 20
