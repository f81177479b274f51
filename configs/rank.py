"""Your own queries and candidates: depcnn --config=rank[:RECIPE] --config.data.train=FILE"""

from ml_collections import ConfigDict

from depcnn_jax import default_config
from depcnn_jax.config.editions import for_users_files
from depcnn_jax.models.encoder import Stock


def get_config(recipe: str = "") -> ConfigDict:
    config = default_config(recipe or Stock("soft_match"), "rank")
    config.data.split = "text"
    config.model.update(max_length=10_000, overlap_features=True, overlap_embedding=True)
    return for_users_files(config)
