"""The defaults and the names of runs in the first three releases, which stored no defaults.

This and `released.json` are frozen: later runs store their own defaults, so nothing is added here.
A row of that table holds for every release, config and recipe unless it lists some.
"""

import functools
from pathlib import Path
from typing import Any

from depcnn_jax import migrations
from depcnn_jax.experiments.config.loading import base_values
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.support.storage import read_json

RELEASES = (3, 2, 1)


@functools.cache
def _table() -> dict[str, Any]:
    return read_json(Path(__file__).with_suffix(".json"))


def defaults(release: int, origin: str = ":depcnn") -> dict[str, Any]:
    """Returns the values of a `CONFIG:RECIPE` in a release, or none if it is a later one."""
    config, _, recipe = origin.partition(":")
    if recipe in ENCODERS.plugins:
        recipe = "depcnn"
    values: dict[str, Any] = {}
    if origin and config in _table()["configs"] and recipe in _table()["recipes"]:
        wanted = {"releases": release, "configs": config, "recipes": recipe}
        for row in _table()["rows"]:
            if all(name not in row or ours in row[name] for name, ours in wanted.items()):
                values |= row["values"]
    return migrations.config_values(values)


def naming_keys(values: dict[str, Any], *left_out: str) -> dict[str, Any]:
    """Returns what a run's name was the hash of, without the keys that start as in `left_out`."""
    first = base_values() | defaults(1)
    keys = {k: v for k, v in values.items() if v != first.get(k) and not k.startswith(left_out)}
    if keys.get("data.train") == str(migrations.QUICKSTART):
        keys["data.train"] = str(migrations.QUICKSTART.parents[1] / "data" / "quickstart.conllu")
    if reads := keys.pop("transformer.reads", None):
        keys["data.edition"] = 2
    if reads == "text" and values["vectors"].startswith("hf:"):
        keys["transformer.reads"] = reads
    return keys


def read_chains(values: dict[str, Any]) -> bool:
    """Tells whether the parser `auto` gave chains to a model that it now gives dependency trees.

    Before the third release, a comparison's records had no config that could tell this.
    """
    is_auto = values["parser"] == "auto" and not values["init_from"]
    has_network = values["learner"] in ("network", "blend")
    return is_auto and has_network and values["model.encoder"] in ("dtbcnn", "tree_lstm")
