"""SST-5: python -m depcnn_jax.main --config=configs/sst5.py[:RECIPE]"""

from ml_collections import ConfigDict

from depcnn_jax import default_config


def get_config(recipe: str = "depcnn") -> ConfigDict:
    config = default_config(recipe)
    config.data.train = config.data.dev = config.data.test = "tfds:sst5"
    config.data.negative, config.data.positive = ("0", "1"), ("3", "4")
    if recipe in ("dtbcnn", "ctbcnn", "recursive"):
        config.data.phrases = True
        config.train.epochs = 8
        config.train.pretrain_epochs = 3
    if recipe in ("ctbcnn", "recursive"):
        config.parser = "given"  # The treebank's own trees.
    return config
