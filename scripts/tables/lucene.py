"""Asks the real Lucene 8. On Debian: apt-get install default-jdk-headless liblucene8-java."""

import subprocess
from pathlib import Path

_JARS = Path("/usr/share/java")


def jars() -> list[Path]:
    return [*_JARS.glob("lucene-core-8*.jar"), *_JARS.glob("lucene-analyzers-common-8*.jar")]


def analyse(kind: str, lines: list[str]) -> list[list[str]]:
    """The `words` or `terms` of each line."""
    command = ["java", "-cp", ":".join(map(str, jars())), str(Path(__file__).with_name("LuceneTokens.java")), kind]
    output = subprocess.run(command, input="\n".join([*lines, ""]).encode(), stdout=subprocess.PIPE, check=True).stdout
    return [line.split("\t")[:-1] for line in output.decode().split("\n")[:-1]]
