"""TREC question types: python -m depcnn_jax.main --config=configs/trec.py[:RECIPE]"""

from ml_collections import ConfigDict

from depcnn_jax import default_config


def get_config(recipe: str = "depcnn") -> ConfigDict:
    config = default_config(recipe)
    config.data.train = config.data.test = "tfds:trec"  # A tenth of train is held out as dev.
    return config
