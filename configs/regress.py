"""Your own texts, each with a number: depcnn --config=regress --config.data.train=FILE"""

from ml_collections import ConfigDict

from depcnn_jax import load_config


def get_config(recipe: str = "blend") -> ConfigDict:
    config = load_config(f"classify:{recipe}")
    config.task, config.train.goal = "regress", "r2"
    config.data.label_scale = "auto"
    return config
