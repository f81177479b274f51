"""SST-2: python -m depcnn_jax.main --config=configs/sst2.py[:RECIPE]"""

from ml_collections import ConfigDict

from depcnn_jax import load_config


def get_config(recipe: str = "depcnn") -> ConfigDict:
    config = load_config(f"sst5:{recipe}")
    config.data.train = config.data.dev = config.data.test = "tfds:sst2"
    config.data.negative = config.data.positive = ()
    if recipe not in ("depcnn", "cnn"):  # The other models have their settings of SST-5.
        return config

    # depCNN, as in Zhang, Zhang and Niu (2018).
    config.update(parser="stanza:en", vectors="glove:6B.300d")
    config.model.update(embedding="static", max_length=50, depth_span=50)
    config.model.update(windows=(3, 4, 5), filters=100, dropout=0.5)
    config.train.update(optimizer="adam", learning_rate=0.001, batch_size=50, l2=0.01)
    config.train.patience = 6
    return config
