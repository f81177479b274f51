"""Your own texts with marked spans: depcnn --config=classify_spans --config.data.train=FILE"""

from ml_collections import ConfigDict

from depcnn_jax import load_config


def get_config(recipe: str = "blend") -> ConfigDict:
    config = load_config(f"classify:{recipe}")
    config.task = "classify_spans"
    if recipe == "transformer":
        return config
    config.model.vector_norm = 6.0
    return config
