"""WordNet's nouns and their hypernyms, from its database files."""

import os
from pathlib import Path

from depcnn_jax.errors import UserError, unreadable

_REMEDY = "install it (`apt install wordnet-base`), or set WNSEARCHDIR to its dict folder"


def wordnet_folder() -> Path:
    folder = Path(os.environ.get("WNSEARCHDIR", "/usr/share/wordnet"))
    if not (folder / "data.noun").is_file():
        raise UserError(f"svm_questions needs WordNet, and {folder} has no data.noun; {_REMEDY}")
    return folder


def read_nouns() -> tuple[dict[str, str], dict[str, str]]:
    """Returns each noun's commonest sense, and each sense's hypernym."""
    folder = wordnet_folder()

    def rows(name: str) -> list[list[str]]:
        lines = (folder / name).read_text("utf-8").splitlines()
        return [line.partition("|")[0].split() for line in lines if not line.startswith(" ")]

    with unreadable(f"WordNet in {folder}", _REMEDY):
        senses = {row[0]: row[-int(row[2])] for row in rows("index.noun")}
        plurals = {row[0]: senses[row[1]] for row in rows("noun.exc") if row[1] in senses}
        pointers = (
            (row, row.index(mark))
            for row in rows("data.noun")
            for mark in ("@i", "@")
            if mark in row
        )
        return plurals | senses, {row[0]: row[place + 1] for row, place in pointers}
