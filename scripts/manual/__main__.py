"""`python -m manual FOLDER` lays the pages out as the repository has them, so that their links work in both."""

import re
import shutil
import sys
from pathlib import Path

import yaml

from manual import reference

ROOT = Path(__file__).parents[2]

_LINK = re.compile(r"(?<=\]\()(?!https?:|#)[^)#\s]+")


def gather(out: Path) -> None:
    """The pages, and every file that one of them links to."""
    shutil.rmtree(out, ignore_errors=True)
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "data/README.md"):
        text = _LINK.sub(lambda link, page=page: _carried(link[0], page, out), page.read_text())  # type: ignore[misc]
        _write(out / page.relative_to(ROOT), text)
    for name, text in reference.pages():
        _write(out / "docs/reference" / f"{name}.md", text)
    _write_for_models(out)


def _write_for_models(out: Path) -> None:
    """`llms.txt` lists the pages, and `llms-full.txt` holds the text of all but those made from docstrings."""
    site = yaml.safe_load((ROOT / "mkdocs.yml").read_text())
    lines = [
        f"# {site['site_name']}\n\n> {site['site_description']}\n\nThe whole manual is in [one file](llms-full.txt)."
    ]
    texts = []
    for section, names in (item for entry in site["nav"] for item in entry.items()):
        lines.append(f"\n## {section}\n")
        for name in [names] if isinstance(names, str) else names:
            text = (out / name).read_text()
            address = "./" if name == "README.md" else f"{name.removesuffix('.md')}/"
            lines.append(f"- [{text.splitlines()[0].removeprefix('# ')}]({address})")
            texts += [] if "\n::: " in text else [text]
    _write(out / "llms.txt", "\n".join(lines) + "\n")
    _write(out / "llms-full.txt", "\n\n".join(texts))


def _carried(link: str, page: Path, out: Path) -> str:
    """The link, once what it leads to is in `out`. A site has no folders, so a folder gets a page that lists it."""
    target = (page.parent / link).resolve()
    if target.suffix == ".md" or not target.exists():  # the build reports what is missing
        return link
    copy = out / target.relative_to(ROOT)
    copy.parent.mkdir(parents=True, exist_ok=True)
    if target.is_file():
        shutil.copyfile(target, copy)
        return link
    shutil.copytree(target, copy, dirs_exist_ok=True)
    names = sorted(file.relative_to(target).as_posix() for file in target.rglob("*") if file.is_file())
    _write(copy / "files.md", f"# {target.relative_to(ROOT)}\n\n" + "".join(f"- [{n}]({n})\n" for n in names))
    return f"{link.rstrip('/')}/files.md"


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


gather(Path(sys.argv[1]))
