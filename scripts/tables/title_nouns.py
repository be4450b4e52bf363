"""Writes the table of title nouns for WebShop's official 1,000 products, with spaCy's en_core_web_sm 3.8.

micromamba create -n nouns -c conda-forge spacy spacy-model-en_core_web_sm=3.8 pip
micromamba run -n nouns pip install .
PYTHONPATH=. micromamba run -n nouns python scripts/tables/title_nouns.py items_shuffle_1000.json
"""

import sys

from arlenvs import read_table
from arlenvs.envs.webshop import nouns


def main(products: str) -> None:
    if (version := nouns.spacy_model().meta["version"]) != "3.8.0":
        sys.exit(f"The table is of en_core_web_sm 3.8.0, and this is {version}.")
    titles = {row["name"] for row in read_table(products)}
    lines = (
        " ".join([nouns.title_key(title), *(f"{noun:x}" for noun in nouns.title_nouns(title, "spacy"))])
        for title in titles
    )
    nouns.TABLE.write_text("".join(f"{line}\n" for line in sorted(lines)))


if __name__ == "__main__":
    main(*sys.argv[1:])
