"""Your own labelled pairs: depcnn --config=duplicates[:RECIPE] --config.data.train=FILE"""

from ml_collections import ConfigDict

from depcnn_jax import default_config


def get_config(recipe: str = "depcnn") -> ConfigDict:
    config = default_config(recipe)
    config.task = "duplicates"
    config.data.split = "text"
    return config
