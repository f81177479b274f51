"""Every plot: the charts of a run's report, and a comparison's figures as SVG and PDF."""

import base64
import contextlib
import functools
import io
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from depcnn_jax.experiments.reporting.comparison import Results, names
from depcnn_jax.support.storage import atomic, remove

_MOST_STRIPS, _MOST_CURVES = 40, 10
# Text stays text, as journals ask and editors can change, and the same figure has the same bytes.
_STYLE: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "text.parse_math": False}
_STYLE |= {"svg.hashsalt": "depcnn", "axes.spines.top": False, "axes.spines.right": False}
_UNDATED = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}

Cell = Mapping[str, Any]


def save_figures(results: Results, folder: Path) -> None:
    """Writes `scores` and `curves`. With nothing to show, an earlier grid's is removed."""
    finished = [cell for cell in results["cells"] if cell["runs"]]
    trained = [c for c in finished if all(run.get("curves", {}).get("loss") for run in c["runs"])]
    for name, draw, cells, most in [
        ("scores", score_figure, finished, _MOST_STRIPS),
        ("curves", curve_figure, trained, _MOST_CURVES),
    ]:
        paths = [folder / f"{name}{suffix}" for suffix in _UNDATED]
        shown = _best(cells, results["score"], most)
        if shown:
            save(functools.partial(draw, shown, results), paths)
        else:
            for path in paths:
                remove(path)


def scores_uri(results: Results) -> str:
    """Returns the figure of every run's scores as the source of an image, or "" with no run."""
    finished = [cell for cell in results["cells"] if cell["runs"]]
    cells = _best(finished, results["score"], _MOST_STRIPS)
    return data_uri(lambda: score_figure(cells, results)) if cells else ""


def save(draw: Callable[[], Figure], paths: Sequence[Path]) -> None:
    with _styled():
        figure = draw()
        for path in paths:
            with atomic(path) as scratch:
                figure.savefig(scratch, format=path.suffix[1:], metadata=_UNDATED[path.suffix])


def data_uri(draw: Callable[[], Figure]) -> str:
    """Returns a figure as the source of an image, so that its page needs no other file."""
    svg = io.BytesIO()
    with _styled():
        draw().savefig(svg, format="svg", metadata=_UNDATED[".svg"])
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def chart(
    points: Sequence[Sequence[float]],
    x_name: str,
    y_name: str,
    limits: Sequence[float] | None = None,
    sizes: Sequence[float] | None = None,
) -> Figure:
    """Draws a curve over epochs, or with `limits` a scatter plot around its dashed diagonal.

    `sizes` are the proportions of all rows that the dots stand for.
    """
    figure = Figure((3.9, 2.4))
    axes = figure.add_axes((0.2, 0.2, 0.76, 0.76))  # A layout engine would double the time.
    xs, ys = zip(*points, strict=True)
    if limits:
        axes.plot(limits, limits, ":", color="grey")
        axes.scatter(xs, ys, 8 + 250 * np.array(sizes or 0), alpha=0.6, linewidths=0)
    else:
        axes.plot(xs, ys, marker=".")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=not limits, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.set(xlabel=x_name, ylabel=y_name)
    return figure


def score_figure(cells: Sequence[Cell], results: Results) -> Figure:
    """Draws a panel for each score, with a dot for each run, and a bar at each cell's mean."""
    scores, part = results["scores"], results["part"]
    figure = Figure((2.5 + 3 * len(scores), 0.9 + 0.4 * len(cells)), layout="constrained")
    panels = figure.subplots(1, len(scores), sharey=True, squeeze=False)[0]
    for axes, score in zip(panels, scores, strict=True):
        for place, cell in enumerate(cells):
            values = [100 * run[part][score] for run in cell["runs"]]
            heights = place + np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]  # So that ties show.
            axes.plot(values, heights, "o", color=f"C{place}", alpha=0.7, markersize=4)
            axes.vlines(100 * cell[part][score]["mean"], place - 0.3, place + 0.3, "black")
        axes.set_xlabel(f"{part} {score}, %")
    panels[0].set(
        yticks=range(len(cells)), yticklabels=[*map(_label, cells)], ylim=(len(cells) - 0.5, -0.5)
    )
    return figure


def curve_figure(cells: Sequence[Cell], results: Results) -> Figure:
    """Overlays the learning curves: each run's, and their mean and standard deviation.

    Those two end with the first run that stops, since the runs that go on are not a fair sample.
    """
    curves = {"loss": ("training loss", 1), **{s: (f"dev {s}, %", 100) for s in results["scores"]}}
    figure = Figure((3.4 * len(curves), 2.8 + 0.12 * len(cells)), layout="constrained")
    panels = figure.subplots(1, len(curves))
    for axes, (name, (title, scale)) in zip(panels, curves.items(), strict=True):
        means = []
        for place, cell in enumerate(cells):
            runs = [scale * np.array(run["curves"][name]) for run in cell["runs"]]
            for run in runs:
                axes.plot(np.arange(len(run)) + 1, run, f"C{place}", alpha=0.3, linewidth=0.5)
            shared = np.array([run[: min(map(len, runs))] for run in runs])
            epochs = np.arange(shared.shape[1]) + 1
            mean = shared.mean(0)
            spread = shared.std(0, ddof=min(len(runs) - 1, 1))
            least, most = results["ranges"].get(name, (None, None))
            low = np.maximum(mean - spread, -np.inf if least is None else scale * least)
            high = np.minimum(mean + spread, np.inf if most is None else scale * most)
            axes.fill_between(epochs, low, high, facecolor=f"C{place}", alpha=0.2)
            means += axes.plot(epochs, mean, f"C{place}", marker=".", markersize=3)
        axes.set(xlabel="epoch", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    figure.legend(
        means, list(map(_label, cells)), loc="outside lower center", ncols=2, frameon=False
    )
    return figure


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    # A name in a script that the font lacks is still right in the SVG.
    with (
        matplotlib.rc_context(_STYLE),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        yield


def _best(cells: Sequence[Cell], score: str, most: int) -> list[Cell]:
    """Keeps the `most` cells that are best on dev, in their order."""
    ranked = sorted(range(len(cells)), key=lambda number: -cells[number]["dev"][score]["mean"])
    return [cells[number] for number in sorted(ranked[:most])]


def _label(cell: Cell) -> str:
    """Names a cell by its values. A number, a tuple or a boolean gets its key before it."""
    keys = (key.rpartition(".")[2] for key in cell["values"])
    pairs = zip(keys, names(cell), strict=True)
    parts = (
        f"{key}={value}" if re.match(r"[\d(.-]|true|false", value.lower()) else value
        for key, value in pairs
    )
    return textwrap.fill(", ".join(parts) or "the config", 40, max_lines=2, placeholder="…")
