"""From a run to a finding, in a real browser."""

import csv
import json
import re
import shutil

import pytest
from playwright.sync_api import expect

import arlenvs

from support import Erratic, cli, read_jsonl, say, write_jsonl

expect.set_options(timeout=30_000)

LEVEL = "; 0\n######\n#    #\n# $@ #\n#   .#\n######\n"
QUESTION = f"Think of {'a very long story, ' * 30}and add 1 and 1."


@pytest.fixture(scope="module")
def folder(tmp_path_factory, play):
    folder = tmp_path_factory.mktemp("project") / "runs"
    five = {"env": ["sokoban", "alfworld", "webshop", "math", "search"], "tasks": 12, "options": {}}
    play(folder / "five", Erratic(), **five)
    play(folder / "expert", **five)
    return folder


@pytest.fixture(scope="module")
def url(folder, viewing):
    with viewing(folder) as address:
        yield address


@pytest.fixture
def laptop(page):
    page.set_viewport_size({"width": 1280, "height": 720})
    return page


def test_the_csv_has_the_whole_instruction_and_the_cause(page, url, folder, play, tmp_path):
    data = write_jsonl(tmp_path / "long.jsonl", [{"problem": QUESTION, "answer": "2"}])
    play(folder / "long", say("\\boxed{3}"), "math", data=data)
    page.goto(f"{url}#/run?run=long")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    (row,) = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert (row["instruction"], row["cause"]) == (QUESTION, "wrong_answer")


def test_the_picker_keeps_its_runs_and_a_comparison_goes_by_environment(page, url, folder, play):
    page.goto(url)
    page.get_by_label("Run A").select_option("five")
    page.get_by_label("Run B").select_option("expert")
    page.get_by_role("heading", name="runs", exact=True).click()
    play(folder / "20261230-120000-ab12", split="train")
    expect(page.get_by_label("Run A")).to_contain_text("20261230-120000-ab12 · expert on Sokoban-v0")
    page.get_by_role("button", name="Compare").click()
    expect(page).to_have_url(re.compile("a=five&b=expert"))
    page.get_by_label("environment").select_option("arlenvs/Math-v0")
    expect(page.locator("#tasks tbody tr", has_not_text="Math-v0 · ")).to_have_count(0)
    page.keyboard.press("o")
    page.keyboard.press("j")
    expect(page.locator(".stepper")).to_contain_text("2 of")
    expect(page.locator("h1")).to_contain_text("Math-v0")
    for other, words in (("20261230-120000-ab12", "share no task"), ("expert", "differ on no shared task")):
        page.goto(f"{url}#/compare?a=expert&b={other}")
        expect(page.locator(".empty")).to_contain_text(words)


def test_the_list_is_in_sight_and_keeps_its_place(laptop, url):
    laptop.goto(f"{url}#/run?run=five")
    rows = laptop.locator("#episodes tbody tr")
    expect(rows.first).to_be_in_viewport()
    laptop.locator(".brief", has_text="ALFWorld").click()
    for go_back in (laptop.go_back, lambda: laptop.keyboard.press("u")):
        rows.nth(40).scroll_into_view_if_needed()
        before = rows.nth(40).bounding_box()["y"]
        rows.nth(40).get_by_role("link").click()
        expect(laptop.locator("[data-turn='1']")).to_be_in_viewport()
        go_back()
        expect(rows.nth(40)).to_be_in_viewport()
        assert rows.nth(40).bounding_box()["y"] == pytest.approx(before, abs=2)


def test_a_tag_leads_to_its_episodes_and_the_keys_work_after_a_filter(laptop, url):
    laptop.goto(f"{url}#/run?run=five")
    laptop.locator(".brief", has_text="ALFWorld").click()
    laptop.get_by_text("By task_type").click()
    laptop.get_by_role("link", name="look_at_obj_in_light").click()
    expect(laptop.locator("#shown")).to_have_text("2 of 60 episodes")
    expect(laptop.locator("#episodes tbody tr").last).to_be_in_viewport()
    laptop.goto(f"{url}#/run?run=five")
    laptop.get_by_label("cause").focus()
    laptop.get_by_label("cause").select_option("wrong_answer")
    expect(laptop.locator("#episodes tbody tr", has_not_text="wrong_answer")).to_have_count(0)
    for key in ("ArrowDown", "ArrowRight", "o"):
        laptop.keyboard.press(key)
    expect(laptop).to_have_url(re.compile("episode.*cause=wrong_answer"))


def test_the_fatal_turn_and_a_linked_turn_are_marked_and_pictures_come_from_any_folder(page, url, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    (folder.parent / "level.txt").write_text(LEVEL)
    policy = say("down", "up", "left", "down", "right")
    run = arlenvs.evaluate("sokoban", policy, data="level.txt", options={"max_turns": 30}, out="runs/corner")
    page.goto(f"{url}#/run?run=corner")
    arlenvs.diagnose(run)
    page.locator("#episodes a").click()
    expect(page.locator(".fatal h2")).to_have_text("Turn 3")
    expect(page.locator("[data-turn='1'] img")).to_be_visible()
    for turn, link in ((3, page.locator(".stat a")), (5, page.get_by_role("link", name="Turn 5", exact=True))):
        link.click()
        expect(page.locator("[aria-current=true] h2")).to_have_text(f"Turn {turn}")
    (folder.parent / "level.txt").unlink()
    page.reload()
    expect(page.locator(".notice")).to_contain_text("no pictures, because its data is not found from here")


def test_errors_that_are_played_again_count_once_and_an_open_one_follows(page, url, folder, play):
    is_down = True

    def policy(messages):
        if is_down:
            raise arlenvs.BackendError("The endpoint is down.")
        return "<action>up</action>"

    path = play(folder / "errors", policy, tasks=8)
    (path / "live.json").write_text(json.dumps({"format": 1, "running": 4}))
    page.goto(f"{url}#/run?run=errors")
    expect(page.locator(".stage")).to_have_text(["0 queued", "4 running", "0 finished", "4 with errors"])
    (path / "live.json").unlink()
    page.keyboard.press("o")
    expect(page.locator(".notice")).to_have_text("The endpoint is down.")
    is_down = False
    play(path, policy, tasks=8)
    expect(page.locator("[data-turn='1'] .command")).to_have_text("up")


def test_a_runs_page_says_what_the_terminal_does(page, url, folder, play):
    path = play(folder / "sixteenth", tasks=16, chat={"history": 0})
    first, *others = read_jsonl(path / "episodes.jsonl")
    lost = {"success": False, "score": 0, "stop_reason": "max_turns"}
    write_jsonl(path / "episodes.jsonl", [first, *(episode | lost for episode in others)])
    (folder / "latest").symlink_to("sixteenth")
    page.goto(url)
    page.get_by_role("link", name="latest").click()
    assert "6.2%" in cli("report", path).stdout
    expect(page.locator(".stat strong").first).to_have_text("6.2%")
    expect(page.locator(".stat strong").nth(1)).to_have_text("0.062")
    expect(page.locator(".chips", has_text="stop reasons").locator("a")).to_have_text(["done 1", "max_turns 15"])
    expect(page.locator(".chips", has_text="departs in")).to_contain_text("history 0 (protocol: 2)")


def test_a_training_opens_with_its_result_and_holds_its_stages(laptop, url, folder, play):
    run, training = play(folder / "small"), folder / "trained"
    inner = ("test/before/sampled", "test/after/sampled", "validation/step-000003", "set-aside/1/test/after/sampled")
    for name in (*inner, "stages/1-sft/expert"):
        shutil.copytree(run, training / name)
    lines = [{"step": n, "clip/lower": 0, **{f"update/m{k}": n for k in range(40)}} for n in range(3)]
    for path in (training, training / "stages/1-sft"):
        write_jsonl(path / "metrics.jsonl", lines)
    laptop.goto(url)
    expect(laptop.get_by_role("link", name="trained")).to_have_text(["trained"])
    laptop.get_by_role("link", name="trained").click()
    expect(laptop.locator("#tests tbody tr")).to_be_in_viewport()
    expect(laptop.locator("#tests strong")).to_have_text(["100.0%", "100.0%"])
    expect(laptop.get_by_role("link", name="stages/1-sft")).to_be_in_viewport()
    expect(laptop.locator("figure")).to_have_count(40)
    expect(laptop.locator(".chip")).to_have_text(["clip/lower 0"])
    expect(laptop.locator(".run h2 a")).to_have_text(["validation/step-000003"])
    expect(laptop.locator("[data-fold=superseded]")).to_contain_text("1 superseded evaluation")
    laptop.locator(".run h2 a").click()
    expect(laptop.locator("#episodes")).to_be_visible()
    laptop.keyboard.press("u")
    expect(laptop).to_have_url(re.compile(r"training\?run=trained$"))
