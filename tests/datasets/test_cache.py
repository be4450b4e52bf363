import hashlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import arlenvs
from arlenvs.datasets.cache import Download, Entry

from support import ROOT, cli, sokoban

CONTENT = bytes(range(256)) * 1000
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def entry(server, tmp_path, monkeypatch):
    monkeypatch.setenv("ARLENVS_HOME", str(tmp_path))
    server.script((200, CONTENT))
    return Entry("set", (Download(f"{server.url}/file", "train/file.bin", SHA256),))


@pytest.mark.parametrize("second", [(206, CONTENT[1000:]), (200, CONTENT)], ids=["with ranges", "without"])
def test_a_broken_download_continues(entry, server, second):
    server.script((200, CONTENT[:1000], {"content-length": len(CONTENT)}), second)
    assert (entry.fetch() / "train/file.bin").read_bytes() == CONTENT
    assert server.requests[1]["headers"]["range"] == "bytes=1000-"


def test_a_wrong_checksum_leaves_nothing_and_a_later_try_works(entry, server):
    server.script((200, b"<html>"), (200, CONTENT))
    with pytest.raises(arlenvs.DataError, match="wrong checksum"):
        entry.fetch()
    assert not entry.is_cached
    assert (entry.fetch() / "train/file.bin").read_bytes() == CONTENT


def test_a_cached_file_that_changed_is_refused(entry):
    (entry.fetch() / "train/file.bin").write_bytes(b"other")
    with pytest.raises(arlenvs.DataError, match="wrong checksum"):
        entry.fetch()


def test_processes_that_start_together_download_once(entry, server):
    code = f"from arlenvs.datasets.cache import *; {entry!r}.fetch()"
    children = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(6)]
    assert [child.wait() for child in children] == [0] * 6
    assert len(server.requests) == 1


def test_a_failed_download_says_which_file_to_put_where(offline, reference):
    message = cli("data", "get", "boxoban-test", code=2).stderr
    target = Path(re.search(r"unfiltered/test/000\.txt\n +as (.*)", message)[1])
    shutil.copy(reference / "sokoban/boxoban/unfiltered/test/000.txt", target)
    assert target.is_relative_to(cli("data", "get", "boxoban-test").stdout.strip())
    run = arlenvs.evaluate("sokoban", "random", data="official", tasks=1)
    assert run.summary()["environments"]["arlenvs/Sokoban-v0"]["split"] == "test"
    assert len(sokoban(data="official").tasks) == 1000


def test_a_catalogue_set_is_one_folder_of_its_archive(offline, tmp_path):
    for folder in ("medium/train", "medium/valid", "unfiltered/train", "hard"):
        (tmp_path / "levels-1" / folder).mkdir(parents=True)
        shutil.copy(ROOT / "data/levels.xsb", tmp_path / "levels-1" / folder / "000.txt")
    listed = {row["name"]: row for row in json.loads(cli("data", "list", "--json").stdout)}
    shutil.make_archive(Path(listed["boxoban-medium"]["path"], "boxoban"), "zip", tmp_path, "levels-1")
    ids = [task.id for task in sokoban(data="boxoban-medium", split="all").tasks]
    assert ids == [f"{split}/000/{index}" for split in ("train", "valid") for index in range(3)]
