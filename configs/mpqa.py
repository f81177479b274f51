"""MPQA opinion phrases: python -m depcnn_jax.main --config=configs/mpqa.py[:RECIPE]"""

from ml_collections import ConfigDict

from depcnn_jax import apply_recipe, default_config


def get_config(recipe: str = "depcnn") -> ConfigDict:
    config = default_config()
    config.data.update(train="tfds:mpqa", folds=10)

    # depCNN, as in Zhang, Zhang and Niu (2018).
    config.update(parser="stanza:en", vectors="glove:6B.300d")
    config.model.update(embedding="static", max_length=50, depth_span=50)
    config.model.update(windows=(3, 4, 5), filters=100, dropout=0.5)
    config.train.update(optimizer="adam", learning_rate=0.001, batch_size=50, l2=0.01)
    config.train.patience = 10

    apply_recipe(config, recipe)  # Another model changes some of the above.
    config.train.epochs = 200  # Early stopping ends it, where the paper trains for 30.
    return config
