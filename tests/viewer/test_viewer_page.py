import asyncio
import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

import arlenvs

from own_agents import asking, user
from support import calls, cli, read_jsonl, say, write_jsonl

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def report(runs, tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "report.html"
    cli("report", runs / "expert", runs / "markup", "--html", out)
    return out


@pytest.fixture(params=["served", "report"])
def home(request):
    """What the two forms of the page have in common is tested on both."""
    return request.getfixturevalue("site") if request.param == "served" else request.getfixturevalue("report").as_uri()


def test_from_the_runs_to_a_turn_and_on_by_keyboard(page, home, runs):
    episodes, requests = list(arlenvs.Run(runs / "expert").episodes()), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(home)
    expect(page.locator(".run", has=page.get_by_role("link", name="expert"))).to_contain_text("61.0% to 100.0%")
    page.get_by_role("link", name="expert").click()
    page.get_by_role("link", name=episodes[0].task_id).click()
    turns = page.locator("[data-turn]")
    expect(turns.locator(".command")).to_have_text([turn.command for turn in episodes[0].turns])
    assert page.locator("img").evaluate_all("all => all.map(img => img.naturalWidth)") == [96] * (turns.count() + 1)
    assert turns.first.locator(".reasoning").inner_text() in episodes[0].turns[0].reply.text
    page.keyboard.press("p")
    assert turns.last.locator("[data-fold=prompt] pre").text_content() == episodes[0].prompt(-1)[0]["content"]
    for key in ("j", "ArrowRight", "j", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator(".stepper")).to_contain_text("3 of 6")
    page.wait_for_function("task => location.hash.includes(encodeURIComponent(task))", arg=episodes[2].task_id)
    page.keyboard.press("u")
    expect(page.locator("#shown")).to_have_text("6 episodes")
    assert all(url.startswith((home, "data:")) for url in requests)


def test_each_result_stands_apart_and_a_turn_shows_its_own_tools(page, play, tmp_path):
    searches = calls(*(("search_tools", {"query": query}) for query in ("sunrise", "roses")))
    run = play(tmp_path / "pool", say(searches, "No."), "bfcl", tasks=1, options={"pool": True})
    cli("report", run, "--html", tmp_path / "report.html")
    (episode,) = arlenvs.Run(run).episodes()
    page.goto(f"{(tmp_path / 'report.html').as_uri()}#/run?run=pool")
    page.get_by_role("link", name=episode.task_id).click()
    expect(page.locator(".result")).to_have_text([re.compile("weather.sunrise"), re.compile("flowers.send")])
    page.keyboard.press("p")
    offered = [turn.locator("[data-fold=prompt] pre").last.text_content() for turn in page.locator("[data-turn]").all()]
    assert list(map(json.loads, offered)) == [turn.tools for turn in episode.turns]


def test_an_agents_calls_stand_between_its_turns_as_branches(page, play, markup, tmp_path):
    async def agent(task):
        ask = asking(task)
        history = [user("\U0001f4dd" * 200)]
        history.append(await ask(*history))
        await task.astep("wait")
        for question in ("First?", "Second?"):
            await ask(*history, user(question))
        await task.astep("wait")
        await ask(user(history[0]["content"] + markup))

    run = play(tmp_path / "agent", arlenvs.Agent(agent, lambda messages: markup), tasks=1)
    cli("report", run, "--html", tmp_path / "report.html")
    (episode,) = arlenvs.Run(run).episodes()
    page.goto(f"{(tmp_path / 'report.html').as_uri()}#/run?run=agent")
    page.get_by_role("link", name=episode.task_id).click()
    titles = ["Call 1", "Turn 1", "Call 2", "Call 3", "Turn 2", "Call 4", "End"]
    expect(page.locator("article header").locator("h2, h3")).to_have_text(titles)
    expect(page.locator(".call small")).to_contain_text(
        ["first history", "after call 1", "leaves call 1", "new history"]
    )
    page.keyboard.press("p")
    for card, call in zip(page.locator(".call").all(), episode.model_calls, strict=True):
        shown = card.locator("[data-fold=prompt] pre").all_text_contents()
        assert shown == [message["content"] for message in call.messages]


def test_filters_are_in_the_address(page, home):
    page.goto(f"{home}#/run?run=markup")
    page.get_by_label("stop reason").select_option("max_turns")
    expect(page).to_have_url(re.compile("stop=max_turns"))
    page.get_by_role("searchbox").fill("no such words")
    page.keyboard.press("Enter")
    page.reload()
    expect(page.locator(".empty")).to_contain_text("The text filter “no such words” leaves no episodes.")
    page.get_by_role("link", name="Remove it").click()
    expect(page.locator("#episodes tbody tr")).to_have_count(6)
    expect(page.get_by_label("stop reason")).to_have_value("max_turns")
    page.goto(f"{home}#/run?run=absent")
    expect(page.locator(".notice")).to_contain_text("run")


def test_two_runs_side_by_side_and_a_reply_full_of_html_stays_text(page, home, markup):
    page.set_viewport_size({"width": 420, "height": 800})
    page.goto(home)
    page.get_by_label("Run A").select_option("expert")
    page.get_by_label("Run B").select_option("markup")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("main")).to_contain_text("A is ahead on 6 tasks, and B on 0.")
    page.keyboard.press("o")
    expect(page.get_by_text("first difference")).to_have_count(2)
    page.keyboard.press("p")
    turn = page.locator("[data-turn='1']").last
    turn.get_by_text("Exact reply").click()
    expect(turn.locator(".reasoning")).to_have_text(markup)
    expect(turn.locator("[data-fold=reply]")).to_contain_text(f"<think>{markup}</think>")
    assert page.locator("main script, main img:not([src^='data:']), main a:not([href^='#'])[href]").count() == 0
    assert page.title().endswith("arlenvs")
    assert page.evaluate("document.documentElement.scrollWidth") == 420


def test_a_run_in_progress_updates_without_disturbing_the_page(page, site, runs, play):
    started, go = [], threading.Event()

    class Slow:
        def start(self, chat, seed):
            started.append(number := len(started))

            async def reply(messages):
                if number == 0:
                    raise arlenvs.BackendError("The endpoint is down.")
                while number > 1 and not go.is_set():  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
                return "<action>up</action>"

            return reply

    page.goto(site)
    with ThreadPoolExecutor(1) as pool:
        playing = pool.submit(play, runs / "live", Slow(), tasks=7, concurrency=2)
        try:
            page.get_by_role("link", name="live", exact=True).click()
            expect(page.locator(".stage")).to_have_text(["3 queued", "2 running", "1 finished", "1 with errors"])
            page.get_by_text("Settings").click()
            page.get_by_role("searchbox").fill("half a thou")
        finally:
            go.set()
        playing.result()
    expect(page.locator(".stage")).to_have_text(["0 queued", "0 running", "6 finished", "1 with errors"])
    expect(page.locator("#episodes tbody tr")).to_have_count(7)
    expect(page.locator("details[open]")).to_contain_text("fingerprint")
    expect(page.get_by_role("searchbox")).to_have_value("half a thou")
    page.locator("#episodes tr", has_text="error").click()
    expect(page.locator(".notice")).to_have_text("The endpoint is down.")


def test_reward_parts_show_by_turn_and_a_missing_one_is_not_zero(page, site, copy):
    manifest = json.loads((copy / "run.json").read_text())
    parts = {name: {"role": "return", "id": "now", "settings": {}} for name in ("judge", "length")}
    (copy / "run.json").write_text(json.dumps(manifest | {"rewards": parts}))
    episode = read_jsonl(copy / "episodes.jsonl")[0]
    line = {key: episode[key] for key in ("env", "task_id", "sample")} | {"counts": {}}
    scored = [("length", "now", 1), ("length", "now", -0.25), ("length", "old", 2), ("judge", "old", 3)]
    turns = len(episode["turns"])
    write_jsonl(copy / "rewards.jsonl", [line | {"name": n, "id": i, "values": [v] * turns} for n, i, v in scored])
    page.goto(f"{site}#/run?run={copy.name}")
    expect(page.locator(".stat", has_text="length")).to_contain_text("missing in 5")
    page.keyboard.press("o")
    expect(page.locator("[data-turn='1'] .chip")).to_have_text(["reward -0.1", "judge missing", "length -0.25"])


def test_a_training_folder_shows_its_curves_live_and_its_runs(page, site, runs):
    shutil.copytree(runs / "expert", runs / "training/validation/step-1")
    lines = [{"format": 1, "step": step, "episodes": 8 * step, "loss/policy": 1 / step} for step in (1, 2)]
    path = write_jsonl(runs / "training/metrics.jsonl", lines)
    page.goto(site)
    page.get_by_role("link", name="training", exact=True).click()
    expect(page.locator("figcaption")).to_have_text(["policy0.5"])
    with path.open("a") as file:
        file.write('oops\n{"format":1,"step":3,"validation/success":0.75,"warnings":["<b>No</b> signal."]}\n')
    expect(page.locator("figcaption")).to_have_text(["success0.75", "policy0.5"])
    expect(page.locator(".notice")).to_contain_text(["Step 3: <b>No</b> signal.", "metrics.jsonl, line 3"])
    expect(page.locator("h2.section")).to_have_text(["validation", "loss", "Runs"])


def test_it_works_under_a_token_in_the_path(page, viewing, runs):
    with viewing(runs / "expert", env=os.environ | {"ARLENVS_TOKEN": "a-long-token"}) as printed:
        assert page.goto(printed.removesuffix("$ARLENVS_TOKEN/")).status == 401
        page.goto(printed.replace("$ARLENVS_TOKEN/", "a-long-token"))
        page.get_by_role("link", name="This folder").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").click()
        assert len(download.value.path().read_text().splitlines()) == 7
        page.goto("about:blank")


def test_a_report_names_no_local_path_and_is_replaced_only_on_request(report, runs, tmp_path):
    assert str(runs) not in report.read_text()
    out = tmp_path / "page.html"
    out.write_text("mine")
    assert "--overwrite" in cli("report", runs / "expert", "--html", out, code=2).stderr
    assert out.read_text() == "mine"
    assert "6 of 6 episodes" in cli("report", runs / "expert", "--html", out, "--overwrite").stderr
    assert out.read_text().startswith("<!doctype html>")
    assert list(tmp_path.iterdir()) == [out]
