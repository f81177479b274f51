"""Your own labelled texts: depcnn --config=classify[:RECIPE] --config.data.train=FILE"""

from ml_collections import ConfigDict

from depcnn_jax import default_config
from depcnn_jax.config.editions import for_users_files, recipe_for_texts
from depcnn_jax.models.encoder import stock_name


def get_config(recipe: str = "") -> ConfigDict:
    config = default_config(recipe or recipe_for_texts())
    config.data.split = "text"
    config.model.max_length = 10_000
    if stock_name(recipe) != "dcnn":  # Whose windows are its layers.
        config.model.windows = (1, 2, 3)
    config.train.update(epochs=100, goal="likelihood")
    if config.learner != "blend":  # Which has its own.
        config.train.patience = 5
    return for_users_files(config)
