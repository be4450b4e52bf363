"""The published forms of a repository task: SWE-bench, SWE-smith and R2E-Gym, and the rows of `arlenvs bugs`."""

import re
import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from arlenvs._support.settings import explain
from arlenvs.core.snapshots import check_format
from arlenvs.envs.code import builds, logs, sources
from arlenvs.envs.code.patches import is_test, paths_in
from arlenvs.envs.code.problem import PLAIN_IMAGE, Row
from arlenvs.envs.code.recipes import Recipe, recipe
from arlenvs.envs.code.repair import APPLY, Repair, TestRun
from arlenvs.envs.code.sources import Source
from arlenvs.errors import BackendError, DataError
from arlenvs.workspaces.backends import Shell
from arlenvs.workspaces.changes import Change, archive
from arlenvs.workspaces.interface import ROOT, BuildStep, CommandResult, Image

BUG_FORMAT = 1

_CONDA_PROGRAMS = ("/opt/miniconda3/envs/testbed/bin", "/opt/miniconda3/bin")
_NOT_TESTS = (".json", ".png", "csv", ".txt", ".md", ".jpg", ".jpeg", ".pkl", ".yml", ".yaml", ".toml")
_BETWEEN_MARKERS = re.compile(r">>>>> Start Test Output.*\n((?s:.*?))\n.*>>>>> End Test Output")
_REINSTALL = re.compile(r"^(?:export \w+=|python -m pip install |python setup\.py ).*", re.MULTILINE)


class Environment(BaseModel):
    """What a row may bring in place of a published recipe."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    python: str | None = Field(default=None, pattern=r"^\d+\.\d+(\.\d+)?$")
    pip: Sequence[str] = ()
    test: str | None = None

    @classmethod
    def of(cls, row: Row) -> "Environment | None":
        given = {key: value for key, value in row.data("environment", dict).items() if value is not None}
        try:
            return cls.model_validate(given) if given else None
        except ValidationError as error:
            raise DataError(f"{row.where}: its environment is wrong. {explain(error)}") from None

    def steps(self, source: Source, *, version: str, commits: bool) -> list[BuildStep]:
        """Those of a local workspace."""
        install = builds.OWN_INSTALL if self.pip else ""
        return [
            builds.python(self.python, with_pip=bool(self.pip)),
            *([builds.packages(self.pip)] if self.pip else []),
            builds.checkout(source, install=install, version=version, commits=commits),
        ]


def local_image(steps: Sequence[BuildStep]) -> Image:
    return Image("", tuple(steps), variables=builds.VARIABLES, programs_first=(f"{builds.ENV}/bin",))


def own_test_command(command: str) -> str:
    """So that pytest lists every outcome with its message, and a test's outcome does not depend on a set's order."""
    return f"export PYTEST_ADDOPTS=-rA COLUMNS=300 PYTHONHASHSEED=0; {command}"


class _Published(Repair):
    """What the forms share."""

    image_programs: ClassVar[tuple[str, ...]] = _CONDA_PROGRAMS

    @classmethod
    def tags_of(cls, row: Row) -> dict[str, str]:
        Environment.of(row)
        listed = [row.data(column, list) for column in ("fail_to_pass", "pass_to_pass")]
        if "fail_to_pass" in cls.columns and not all(isinstance(name, str) for names in listed for name in names):
            raise DataError(f"{row.where}: FAIL_TO_PASS and PASS_TO_PASS must hold the names of tests.")
        tags = {"repo": row.text("repo") or row.text("repo_name"), "difficulty": row.text("difficulty")}
        return {name: value for name, value in tags.items() if value}

    @cached_property
    def environment(self) -> Environment | None:
        return Environment.of(self.row)

    def container_image(self, published: str, steps: Sequence[BuildStep], **variables: str) -> Image:
        name = self.setup.image.replace("{instance_id}", self.id.lower()) if self.setup.image else published
        return Image(name, tuple(steps), variables=builds.VARIABLES | variables, programs_first=self.image_programs)

    def source(self, repo: str, commit: str) -> Source:
        return sources.find(self.setup.repos, repo=repo, commit=commit, task_id=self.id)

    def no_recipe(self) -> BackendError:
        return BackendError(
            f"{self.id} has no published recipe. Give its row an environment, with python, pip and test, or set "
            "workspace=docker if it has an image."
        )


class SweBench(_Published):
    """`patch` is the gold, and `test_patch` brings the hidden tests."""

    columns: ClassVar[Sequence[str]] = ("instance_id", "repo", "problem_statement", "fail_to_pass")

    @property
    def gold(self) -> str:
        return _whole(self.row.text("patch"))

    @cached_property
    def graders_image(self) -> Image:
        if not self.backend.is_local:
            published = f"swebench/sweb.eval.x86_64.{self.id.lower().replace('__', '_1776_')}:latest"
            return self.container_image(self.row.text("image") or published, [builds.commit()])
        repo = self.row.text("repo")
        version = self.row.text("version")
        source = self.source(repo, self.row.text("base_commit"))
        if self.environment:
            return local_image(self.environment.steps(source, version=version, commits=True))
        common = source  # an archive has only the one commit
        with suppress(BackendError):
            common = self.source(repo, self.row.text("environment_setup_commit") or self.row.text("base_commit"))
        return local_image(
            [
                builds.python(self._recipe.python, with_pip=True),
                builds.shared_packages(common, self._recipe.shared, version=version),
                builds.checkout(source, install=self._recipe.install, version=version, commits=True),
            ]
        )

    @cached_property
    def test_command(self) -> str:
        if self.environment and self.environment.test:
            return own_test_command(self.environment.test)
        script = self.row.text("eval_script")
        if marked := _BETWEEN_MARKERS.search(script):
            before = _REINSTALL.findall(script.partition("git apply")[0])
            command = marked[1]
        else:
            before = [*self._recipe.before_tests, self._recipe.reinstall]
            command = f"{self._recipe.test} {shlex.join(self._directives)}"
        if self.backend.is_local:  # where the install is editable, and English may not be among the locales
            before = [line.replace("en_US.UTF-8", "C.UTF-8") for line in before if line.startswith("export ")]
        return "\n".join([*(f"{{ {line}\n}} >/dev/null 2>&1" for line in before if line), command])

    @property
    def reader(self) -> logs.Reader:
        name = self.row.text("log_parser") or self.row.text("repo").rpartition("/")[2]
        return logs.reader_named(name) or logs.any_runner

    @property
    def test_files(self) -> list[str]:
        return list(dict.fromkeys([*super().test_files, *paths_in(self.row.text("test_patch"))]))

    @property
    def canary_file(self) -> str | None:
        """Not just any file that `test_patch` touches: a linter's tests compare theirs with expected messages."""
        named = (path for path in self.test_files if re.fullmatch(r"test.*\.py", PurePosixPath(path).name))
        return super().canary_file if super().test_files else next(map(shlex.quote, named), None)

    def put_tests(self, shell: Shell) -> CommandResult:
        patch = _whole(self.row.text("test_patch")).encode(errors="surrogateescape")
        return shell.run(f"{APPLY} -", patch) if patch else CommandResult(0, b"")

    @property
    def _directives(self) -> list[str]:
        touched = re.findall(r"^diff --git a/.* b/(.*)", self.row.text("test_patch"), re.MULTILINE)
        paths = [path for path in touched if not path.endswith(_NOT_TESTS)]
        if self.row.text("repo") == "django/django":
            return [path.removesuffix(".py").removeprefix("tests/").replace("/", ".") for path in paths]
        return paths

    @cached_property
    def _recipe(self) -> Recipe:
        if found := recipe(self.row.text("repo"), self.row.text("version")):
            return found
        raise self.no_recipe()


class InjectedBug(SweBench):
    """A row of `arlenvs bugs`: `bug_patch` breaks the project in `source`, an archive beside the rows."""

    columns = (*SweBench.columns, "bug_patch", "source", "environment")

    @classmethod
    def tags_of(cls, row: Row) -> dict[str, str]:
        check_format({"format": row.values.get("format", BUG_FORMAT)}, BUG_FORMAT, f"row at {row.where}")
        return super().tags_of(row) | {"kind": row.text("kind") or "unknown"}

    @cached_property
    def graders_image(self) -> Image:
        breaking = builds.commit(bug=_whole(self.row.text("bug_patch")))
        if not self.backend.is_local:
            steps = [builds.upload(self.project), breaking]
            return self.container_image(PLAIN_IMAGE, steps, PYTHONPATH=f"{ROOT}:{ROOT}/src")
        environment = self.environment or Environment()
        return local_image([*environment.steps(self.project, version="", commits=False), breaking])

    @property
    def project(self) -> Source:
        """Known by its name, which holds its fingerprint. So rows that have moved still play from the cache."""
        name = PurePosixPath(self.row.text("source")).name

        def tar() -> bytes:
            for folder in filter(None, (self.row.folder, self.setup.repos)):
                if (folder / name).is_file():
                    return sources.at(folder / name).tar()
            raise BackendError(f"{self.id} needs the archive {name}. Put it in {self.row.folder}, or in repos.")

        return Source(name, tar)

    @property
    def reader(self) -> logs.Reader:
        return logs.whole_names

    @property
    def test_files(self) -> list[str]:
        """unittest names a test with its module."""
        places = (re.search(r"\(([\w.]+?)\.\w+(\.test\w*)?\)$", name) for names in self.listed for name in names)
        modules = dict.fromkeys(place[1] for place in places if place)
        return [*super().test_files, *(f"{module.replace('.', '/')}.py" for module in modules)]


class SweSmith(_Published):
    """`patch` makes the bug, and the files of the tests that it breaks are taken away."""

    columns = ("instance_id", "image_name", "patch", "fail_to_pass")

    @property
    def gold(self) -> str:
        return _whole(self.row.text("patch"))

    @property
    def gold_flags(self) -> str:
        return "--reverse"

    @cached_property
    def graders_image(self) -> Image:
        broken = {name.partition("::")[0] for name in self.listed[0]} - {*paths_in(self.gold)}
        files = shlex.join(sorted(filter(is_test, broken)))
        put_away = f"tar -cf {builds.HIDDEN}/tests.tar --ignore-failed-read --remove-files -T /dev/null -- {files}"
        breaking = builds.commit(bug=self.gold, before=f"mkdir -p {builds.HIDDEN}; {put_away}")
        if not self.backend.is_local:
            name = self.row.text("image_name")
            return self.container_image(
                name if "/" in name else f"jyangballin/{name.replace('__', '_1776_')}", [breaking]
            )
        # The row's repository is a copy of the project at one commit. A clone of the project itself serves too.
        named = re.fullmatch(r"(?:.*/)?(.+?)__(.+)\.(\w+)", self.row.text("repo"))
        if not (named and self.environment):
            raise self.no_recipe()
        owner, project, commit = named.groups()
        source = self.source(f"{owner}/{project}", commit) if self.setup.repos else self.source(named[0], "HEAD")
        return local_image([*self.environment.steps(source, version="", commits=False), breaking])

    @property
    def test_command(self) -> str:
        if self.environment and self.environment.test:
            return own_test_command(self.environment.test)
        return f"python -m pytest --disable-warnings --color=no --tb=no --verbose {shlex.join(self.test_files)}"

    @property
    def reader(self) -> logs.Reader:
        return logs.any_runner if self.environment and self.environment.test else logs.pytest_verbose

    def put_tests(self, shell: Shell) -> CommandResult:
        return shell.run(f"tar -xf {builds.HIDDEN}/tests.tar")


class R2eGym(_Published):
    """Every test must have the outcome that it had after the real commit, a failure included."""

    columns = ("commit_hash", "repo_name", "expected_output_json")
    test_seconds = 300
    image_programs = (f"{ROOT}/.venv/bin",)

    @classmethod
    def id_of(cls, row: Row) -> str:
        return row.text("instance_id") or f"{row.text('repo_name')}__{row.text('commit_hash')}"

    @classmethod
    def tags_of(cls, row: Row) -> dict[str, str]:
        row.data("expected_output_json", dict)
        return super().tags_of(row)

    @property
    def statement(self) -> str:
        issue = re.search(r"\[ISSUE\](.*)\[/ISSUE\]", super().statement, re.DOTALL)
        return issue[1].strip() if issue else super().statement

    @cached_property
    def gold(self) -> str:
        diffs = self.row.data("parsed_commit_content", dict).get("file_diffs", [])
        try:
            code = [diff for diff in diffs if diff.get("hunks") and not is_test(diff["header"]["file"]["path"])]
            return "".join(map(_r2e_patch, code))
        except (LookupError, TypeError, AttributeError) as error:
            raise DataError(f"{self.row.where}: parsed_commit_content is not in R2E-Gym's form ({error!r}).") from None

    @cached_property
    def graders_image(self) -> Image:
        if not self.backend.is_local:
            places = "run_tests.sh /run_tests.sh /root/run_tests.sh /r2e_tests /root/r2e_tests"
            put_away = f"""
                mkdir -p {builds.HIDDEN}
                [ ! -L r2e_tests ] || rm r2e_tests
                for path in {places} r2e_tests; do [ ! -e $path ] || mv -n $path {builds.HIDDEN}; done
                rm -rf {places} r2e_tests
                rm -f {{syn_issue,expected_test_output,execution_result,parsed_commit}}.json
                rm -f modified_{{files,entities}}.json
                find . -name '*.pyc' -not -path './.venv/*' -delete
            """
            return self.container_image(self.row.text("docker_image"), [builds.commit(before=put_away)])
        if not (self.environment and self._published_tests):
            raise self.no_recipe()
        source = self.source(self.row.text("repo_name"), f"{self.row.text('commit_hash')}^")
        return local_image(self.environment.steps(source, version="", commits=True))

    @property
    def test_command(self) -> str:
        if not self.backend.is_local:
            return f"bash {builds.HIDDEN}/run_tests.sh"
        return (self.environment and self.environment.test) or "python -W ignore -m pytest -rA r2e_tests"

    @property
    def reader(self) -> logs.Reader:
        return logs.r2e_gym

    @property
    def canary_file(self) -> str:
        return "r2e_tests/test_1.py"

    def put_tests(self, shell: Shell) -> CommandResult:
        if self.backend.is_local:
            return shell.run("tar -x", archive(self._published_tests))
        return shell.run(f"rm -rf r2e_tests; cp -a {builds.HIDDEN}/r2e_tests . && ln -sfn {ROOT}/r2e_tests /r2e_tests")

    def unmet(self, run: TestRun, excused: Collection[str]) -> list[str]:
        expected = self.row.data("expected_output_json", dict)
        wanted = {logs.r2e_name(name): status for name, status in expected.items()}
        contradicted = {name for name in run.doubtful - {*excused} if wanted.get(name) == "PASSED"}
        differing = sorted({name for name, _ in wanted.items() ^ run.statuses.items()} | contradicted)
        return differing if run.outcomes else differing or ["any test"]

    @property
    def _published_tests(self) -> list[Change]:
        result = self.row.data("execution_result_content", dict)
        files = zip(result.get("test_file_names", ()), result.get("test_file_codes", ()), strict=False)
        return [Change(f"r2e_tests/{name}", "file", content=code.encode()) for name, code in files]


def _r2e_patch(diff: dict[str, Any]) -> str:
    path = diff["header"]["file"]["path"]
    old, new = ((diff.get(side) or {}).get("path") for side in ("minus_file", "plus_file"))
    mode = {old: "new file mode 100644\n", new: "deleted file mode 100644\n"}.get("/dev/null", "")
    lines = [f"diff --git a/{path} b/{path}\n{mode}--- {old or f'a/{path}'}", f"+++ {new or f'b/{path}'}"]
    marks = {"context": " ", "added": "+", "deleted": "-", "note": "\\ "}
    for hunk in diff["hunks"]:
        spans = (hunk["descriptor"][side] for side in ("old_range", "new_range"))
        before, after = (f"{span['start']},{1 if span.get('length') is None else span['length']}" for span in spans)
        lines.append(f"@@ -{before} +{after} @@")
        lines += [marks[line["type"]] + line["content"] for line in hunk["line_group"]["all_lines"]]
    return "\n".join(lines) + "\n"


def _whole(patch: str) -> str:
    """A table may have lost a patch's last line feed, which git needs."""
    return patch.removesuffix("\n") + "\n" if patch.strip() else ""
