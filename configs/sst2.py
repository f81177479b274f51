"""SST-2: python -m depcnn_jax.main --config=configs/sst2.py[:RECIPE]"""

from ml_collections import ConfigDict

from depcnn_jax import load_config


def get_config(recipe: str = "depcnn") -> ConfigDict:
    config = load_config(f"sst5:{recipe}")
    config.data.train = config.data.dev = config.data.test = "tfds:sst2"
    config.data.negative = config.data.positive = ()
    return config
