"""Your own labelled texts: depcnn --config=classify[:RECIPE] --config.data.train=FILE"""

from ml_collections import ConfigDict

from depcnn_jax import default_config


def get_config(recipe: str = "depcnn") -> ConfigDict:
    return default_config(recipe)
