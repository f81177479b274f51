"""Your own labelled texts: depcnn --config=classify[:RECIPE] --config.data.train=FILE"""

from ml_collections import ConfigDict

from depcnn_jax import default_config


def get_config(recipe: str = "best") -> ConfigDict:
    config = default_config(recipe)
    config.data.split = "text"
    config.model.update(max_length=10_000, windows=(1, 2, 3))
    config.train.update(epochs=100, patience=5, goal="likelihood")
    return config
