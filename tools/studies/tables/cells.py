"""Reads the files in results/, and words their values for a table."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict

from depcnn_jax.experiments.reporting.comparison import lead, points
from depcnn_jax.support.storage import read_json
from depcnn_jax.tasks.evaluation.significance import LEVEL

RESULTS = Path(__file__).parents[3] / "results"

Cell = dict[str, Any]
Rows = Iterator[Sequence[Any]]
TABLES: dict[str, Callable[[], Rows]] = {}


def table(rows: Callable[[], Rows]) -> Callable[[], Rows]:
    TABLES[rows.__name__] = rows
    return rows


def result(name: str) -> Any:
    return read_json(RESULTS / f"{name}.json")


def cell(study: str, *values: str) -> Cell:
    """Returns the cell with those values of the varied keys, or nothing if it has not been run."""
    if not (RESULTS / f"{study}.json").exists():
        return {}
    [match] = (c for c in result(study)["cells"] if tuple(c["values"].values()) == values)
    return match


def main_score(cell: Cell) -> Any:
    """Returns the summary of a cell's main test score, or the value of one run's."""
    return cell["test"]["map" if "map" in cell["test"] else "accuracy"]


def score(cell: Cell, name: str = "") -> str:
    """Shows the mean and spread of a test score, by default MAP or accuracy."""
    if not cell.get("runs"):
        return "not run"
    return points(cell["test"][name] if name else main_score(cell))


def bold_if_significant(text: str, cell: Cell) -> str:
    is_significant = cell.get("difference", {}).get("verdict") in ("better", "worse")
    return f"**{text}**" if is_significant else text


def gain(cell: Cell) -> str:
    """Shows the difference from the first value that the study varies, with its interval."""
    return bold_if_significant(lead(cell.get("difference", {})), cell)


def corrected_gain(test: dict[str, Any]) -> str:
    """Shows one of several differences that were corrected together by Holm's method."""
    return f"**{lead(test)}**" if test["p_holm"] < LEVEL else lead(test)


def link(study: str, text: str) -> str:
    return f"[{text}](../results/{study}.json)" if (RESULTS / f"{study}.json").exists() else text


def percent(*proportions: float) -> str:
    return f"{100 * statistics.mean(proportions):.1f}"


def means_by(runs: Sequence[dict], group: str, *keys: str) -> Rows:
    """Yields each value of the key `group`, with its runs' means. A dot reaches into a dict."""
    for name in dict.fromkeys(run[group] for run in runs):
        alike = [flatten_dict(run, sep=".") for run in runs if run[group] == name]
        yield name, *(percent(*(run[key] for run in alike)) for key in keys)
