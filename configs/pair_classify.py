"""Your own pairs, each with a class: depcnn --config=pair_classify --config.data.train=FILE"""

from ml_collections import ConfigDict

from depcnn_jax import default_config
from depcnn_jax.config.editions import for_users_files


def get_config(recipe: str = "pair_blend") -> ConfigDict:
    config = default_config(recipe, "pair_classify")
    config.data.split = "text"
    config.model.update(max_length=10_000, hidden=200, differences=True, overlap_features=True)
    config.train.update(epochs=100, goal="likelihood", patience=3)
    return for_users_files(config)
