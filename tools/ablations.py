"""`trec:best` with one part left out: depcnn --config=tools/ablations.py:RECIPE"""

from typing import Any

from jaxtyping import Array
from ml_collections import ConfigDict

from depcnn_jax import Batch, HybridCNN, load_config, register_encoder

CHANGES: dict[str, dict[str, Any]] = {
    "best": {},
    "one_layer": {"model.layers": 1},
    "no_word_dropout": {"model.word_dropout": 0.0},
    "no_average": {"train.average": 0.0},
}


@register_encoder("no_tree")
class NoTree(HybridCNN):
    def tree(self, features: Array, batch: Batch, layer: int) -> list[Array]:
        return []


@register_encoder("no_window")
class NoWindow(HybridCNN):
    def window(self, features: Array, batch: Batch) -> list[Array]:
        return []


def get_config(recipe: str = "best") -> ConfigDict:
    config = load_config("trec:best")
    config.update_from_flattened_dict(CHANGES.get(recipe, {"model.encoder": recipe}))
    return config
