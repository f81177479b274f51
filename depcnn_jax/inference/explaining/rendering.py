"""Fills the templates of explanations, on which the reports' templates build."""

import functools
from typing import Any

import jinja2

from depcnn_jax.inference.explaining.tree_layout import lay_out_tree
from depcnn_jax.support.json_text import repair


def render(template: str, **values: Any) -> str:
    return repair(environment().get_template(template).render(values))


@functools.cache
def environment(*packages: str) -> jinja2.Environment:
    """Finds templates here and in `packages`. Values are escaped, so users' text stays text."""
    pages = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*map(jinja2.PackageLoader, (__package__, *packages))]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals["lay_out_tree"] = lay_out_tree
    pages.filters |= {"percent": "{:.1%}".format, "count": "{:,}".format}
    pages.filters |= {"cell": shown, "signed": signed}
    return pages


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
