"""Writes docs/replication.md and docs/results.md from the files in results/.

python tools/write_pages.py
"""

import functools
from pathlib import Path
from typing import Any

import jinja2

from depcnn_jax.evaluation.differences import summarize
from depcnn_jax.reporting.comparison import lead, points, run_count
from depcnn_jax.storage import read_json

ROOT = Path(__file__).parent.parent
PAGES = ("replication.md", "results.md")

Cell = dict[str, Any]


@functools.cache
def result(name: str) -> dict[str, Any]:
    return read_json(ROOT / "results" / f"{name}.json")


def cells(study: str) -> list[Cell]:
    return result(study)["cells"]


def cell(study: str, *values: str) -> Cell:
    [found] = (cell for cell in cells(study) if tuple(cell["values"].values()) == values)
    return found


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def score(cell: Cell, name: str = "", part: str = "test") -> str:
    """Shows the mean and spread of a score, by default the main one."""
    if not cell["runs"]:
        return "not run"
    return points(cell[part][name or ("map" if "map" in cell[part] else "accuracy")])


def by_seed(cell: Cell, name: str = "accuracy") -> str:
    return ", ".join(percent(run["test"][name]) for run in cell["runs"])


def tested(cell: Cell) -> str:
    """Shows the difference from the study's first value, and the verdict, as two columns."""
    difference = cell.get("difference", {})
    verdict = difference.get("verdict", "")
    return f"{lead(difference)} | " + (
        f"**{verdict}**" if verdict in ("better", "worse") else verdict
    )


def choice(benchmark: str, method: str) -> str:
    """Shows a method's accuracy over seeds, and its first seed's speed, as three columns."""
    runs = [
        run for key, run in result("choices").items() if key.startswith(f"{benchmark}/{method}/")
    ]
    accuracy, speed = summarize([run["accuracy"] for run in runs]), runs[0]["texts_a_second"]
    return f"{points(accuracy)} | {runs[0]['train_seconds']:.0f} | {float(f'{speed:.2g}'):,.0f}"


def link(study: str, text: str) -> str:
    return f"[{text}](../results/{study}.json)"


def render(page: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ROOT / "tools" / "pages"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals |= {f.__name__: f for f in (result, cells, cell, choice, link)}
    environment.filters |= {
        f.__name__: f for f in (percent, score, by_seed, tested, lead, run_count)
    }
    return environment.get_template(page).render()


if __name__ == "__main__":
    for name in PAGES:
        (ROOT / "docs" / name).write_text(render(name), "utf-8")
