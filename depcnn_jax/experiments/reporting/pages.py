"""Fills the templates of reports. Matplotlib is slow to import, so only a page that plots does."""

from typing import Any

from depcnn_jax.experiments.reporting.comparison import Results, notes, tables
from depcnn_jax.inference.explaining.rendering import environment
from depcnn_jax.support.json_text import repair


def render(template: str, **values: Any) -> str:
    pages = environment(__package__)
    pages.globals["plot"], pages.filters["score"] = _plot, shown_score
    return repair(pages.get_template(template).render(values))


def comparison_page(results: Results) -> str:
    """Returns `results.html`: the tables, and the figure of every run's scores."""
    from depcnn_jax.experiments.reporting.figures import scores_uri

    values = {"tables": tables(results), "notes": notes(results), "figure": scores_uri(results)}
    return render("comparison.html", score=results["score"], part=results["part"], **values)


def shown_score(value: float, is_a_proportion: bool) -> str:
    return f"{value:.1%}" if is_a_proportion else f"{value:.3f}"


def _plot(*arguments: Any) -> str:
    from depcnn_jax.experiments.reporting import figures

    return figures.data_uri(lambda: figures.chart(*arguments))
