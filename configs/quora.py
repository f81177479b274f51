"""Quora's duplicate questions: python -m depcnn_jax.main --config=configs/quora.py[:RECIPE]

Add --config.data.fold=0 to run one of the ten folds, and --config.data.split=component to keep
test questions out of training.
"""

from ml_collections import ConfigDict

from depcnn_jax import default_config


def get_config(recipe: str = "depcnn") -> ConfigDict:
    config = default_config(recipe)
    config.task = "duplicates"
    config.data.train = "tfds:quora"
    config.data.folds = 10
    return config
