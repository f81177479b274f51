"""Your own pairs, each with a number: depcnn --config=pair_regress --config.data.train=FILE"""

from ml_collections import ConfigDict

from depcnn_jax import load_config


def get_config(recipe: str = "pair_blend") -> ConfigDict:
    config = load_config(f"pair_classify:{recipe}")
    config.task, config.train.goal = "pair_regress", "r2"
    config.data.label_scale = "auto"
    config.model.symmetric = True  # As similarity is.
    return config
