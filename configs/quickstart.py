"""A first run, in seconds and with no download: depcnn --config=quickstart

The 360 questions come with the package, already parsed. A language model wrote them and labelled
each with the kind of answer that it asks for, so they are a demonstration and not a benchmark.
"""

import importlib.resources

from ml_collections import ConfigDict

from depcnn_jax import default_config


def get_config(recipe: str = "depcnn") -> ConfigDict:
    config = default_config(recipe)
    config.data.train = str(
        importlib.resources.files("depcnn_jax") / "inputs" / "quickstart.conllu"
    )
    config.parser = "given"
    if recipe == "transformer":  # This one downloads its weights.
        return config
    config.model.embedding = "rand"
    config.model.dim = 64
    config.model.filters = 64
    config.train.epochs = 15
    config.train.batch_size = 16
    config.train.learning_rate = 3e-3
    return config
