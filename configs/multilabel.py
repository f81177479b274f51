"""Your own texts, each with a set of labels: depcnn --config=multilabel --config.data.train=FILE"""

from ml_collections import ConfigDict

from depcnn_jax import load_config


def get_config(recipe: str = "blend") -> ConfigDict:
    config = load_config(f"classify:{recipe}")
    config.task, config.train.goal = "multilabel", "likelihood"
    config.model.several_topics = True
    return config
