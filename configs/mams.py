"""MAMS's aspect sentiment: python -m depcnn_jax.main --config=configs/mams.py[:RECIPE]"""

from ml_collections import ConfigDict

from depcnn_jax import load_config


def get_config(recipe: str = "") -> ConfigDict:
    config = load_config(f"classify_spans:{recipe}")
    config.data.train = config.data.dev = config.data.test = "tfds:mams"
    config.data.assignment = "dealt"  # The published parts, whole.
    if recipe != "transformer":
        config.parser = "stanza:en"
    return config
