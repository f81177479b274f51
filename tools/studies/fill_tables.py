"""Fills the pages' marked tables and the README's figures from the files in results/.

    python tools/studies/fill_tables.py

A table stands between `<!-- table: NAME -->` and `<!-- end -->`, and the function of that name in
tables/ gives its rows, with the header first. A figure of the README is a link, `[93.5][NAME]`, and
tables/readme.py gives its value and the file that it leads to.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tables import readme, replication, results, speed  # noqa: F401  # They add to TABLES.
from tables.cells import TABLES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FIGURE = re.compile(r"\[[\d.,]+\]\[([\w-]+)\]")
_TABLE = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_LINKS = re.compile(r"(<!-- figures -->\n).*?(<!-- end -->)", re.DOTALL)


def filled(page: str) -> str:
    figures = {name: readme.FIGURES[name]() for name in FIGURE.findall(page)}
    links = [f"[{name}]: results/{figure.file}.json" for name, figure in figures.items()]
    page = FIGURE.sub(lambda match: f"[{figures[match[1]].text}][{match[1]}]", page)
    page = _LINKS.sub(lambda match: _between(match[1], links, match[2]), page)
    return _TABLE.sub(lambda match: _between(match[1], _lines(match[2]), match[3]), page)


def _between(start: str, lines: list[str], end: str) -> str:
    return "\n".join([start, *lines, "", end])


def _lines(table: str) -> list[str]:
    header, *rows = TABLES[table]()
    return [_line(header), "|---" * len(header) + "|", *map(_line, rows)]


def _line(row: Sequence[Any]) -> str:
    return f"| {' | '.join(map(str, row))} |"


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text("utf-8")), "utf-8")
