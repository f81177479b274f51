"""MPQA opinion phrases: python -m depcnn_jax.main --config=configs/mpqa.py[:RECIPE]"""

from ml_collections import ConfigDict

from depcnn_jax import default_config


def get_config(recipe: str = "depcnn") -> ConfigDict:
    config = default_config(recipe)
    config.data.train = "tfds:mpqa"
    config.data.folds = 10
    return config
