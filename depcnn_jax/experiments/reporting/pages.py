"""Fills the templates. Every value is escaped, so users' text stays text."""

import functools
from typing import Any

import jinja2

from depcnn_jax.experiments.reporting.trees import lay_out_tree
from depcnn_jax.support.storage import repair


def render(template: str, **values: Any) -> str:
    return repair(_environment().get_template(template).render(values))


def shown(value: Any) -> str:
    """Spells a label, a prediction or a table's cell for a reader."""
    if isinstance(value, list):
        return "; ".join(map(shown, value)) or "no label"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    return "" if value is None else str(value)


def signed(value: float) -> str:
    """Spells a contribution in few enough digits to fit under its word."""
    if abs(value) < 10:
        return f"{value:+z.2f}"
    return f"{value:+z.1f}" if abs(value) < 100 else f"{value:+z.0f}"


def shown_score(value: float, is_a_proportion: bool) -> str:
    return f"{value:.1%}" if is_a_proportion else f"{value:.3f}"


def _plot(*arguments: Any) -> str:
    from depcnn_jax.experiments.reporting import (
        figures,  # Explanations need not wait for Matplotlib.
    )

    return figures.data_uri(lambda: figures.chart(*arguments))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"lay_out_tree": lay_out_tree, "plot": _plot}
    environment.filters |= {"percent": "{:.1%}".format, "count": "{:,}".format, "cell": shown}
    environment.filters |= {"score": shown_score, "signed": signed}
    return environment
