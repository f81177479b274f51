"""SemEval-2010 Task 8: python -m depcnn_jax.main --config=configs/semeval2010.py[:RECIPE]"""

from ml_collections import ConfigDict

from depcnn_jax import load_config


def get_config(recipe: str = "") -> ConfigDict:
    config = load_config(f"classify_spans:{recipe}")
    config.data.train = config.data.test = "tfds:semeval2010"  # A tenth of train is dev.
    config.data.assignment = "dealt"  # The published test part, whole.
    config.data.other_label = "Other"  # Which makes `f1` the official score.
    if recipe != "transformer":
        config.parser = "stanza:en"
    return config
