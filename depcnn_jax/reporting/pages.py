"""Fills the templates. Every value is escaped, so users' text stays text."""

import functools
from typing import Any

import jinja2

from depcnn_jax.reporting import geometry
from depcnn_jax.storage import repair


def render(template: str, **values: Any) -> str:
    return repair(_environment().get_template(template).render(values))


def shown(value: Any) -> str:
    """Spells a label, a prediction or a table's cell for a reader."""
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "lay_out_tree": geometry.tree,
        "lay_out_chart": geometry.chart,
        "lay_out_strips": geometry.strips,
    }
    environment.filters |= {"percent": "{:.1%}".format, "count": "{:,}".format, "cell": shown}
    return environment
