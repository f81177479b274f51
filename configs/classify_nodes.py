"""Trees with a class on every node: depcnn --config=classify_nodes --config.data.train=FILE"""

from ml_collections import ConfigDict

from depcnn_jax import load_config
from depcnn_jax.models.encoder import ENCODERS


def get_config(recipe: str = "binary_tree_lstm") -> ConfigDict:
    config = load_config(f"classify:{recipe}")
    config.task = "classify_nodes"
    is_binary = ENCODERS[config.model.encoder].trees == "constituency"
    config.parser = "given" if is_binary else "stanza:en"
    return config
