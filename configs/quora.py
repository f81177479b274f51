"""Quora's duplicate questions: python -m depcnn_jax.main --config=configs/quora.py[:RECIPE]

Add --config.data.fold=0 to run one of the ten folds, and --config.data.split=component to keep
test questions out of training.
"""

from ml_collections import ConfigDict

from depcnn_jax import apply_recipe, default_config


def get_config(recipe: str = "depcnn") -> ConfigDict:
    config = default_config(task="duplicates")
    config.data.update(train="tfds:quora", folds=10)

    # depCNN on each question, as in Zhang, Zhang and Niu (2018).
    config.update(parser="stanza:en", vectors="glove:6B.300d")
    config.model.update(embedding="static", max_length=50, depth_span=50)
    config.model.update(windows=(3, 4, 5), filters=100, bilinear=True)
    config.train.update(optimizer="adam", learning_rate=0.001)

    apply_recipe(config, recipe)  # Another model changes some of the above.
    if recipe == "transformer":
        return config

    # These are the same for every other model, and were chosen on dev.
    config.model.dropout = 0.2  # The paper has 0.5.
    config.train.l2 = 1e-4  # The paper has 0.01.
    config.train.batch_size = 200  # The paper has 50.
    config.train.update(epochs=200, patience=2, average=0.998)
    # The paper has neither of these, and without them the model is of no use to `answer`.
    config.data.random_negatives, config.model.overlap_features = 0.1, True
    if config.model.soft_matches:  # As in `duplicates`.
        config.model.update(windows=(1, 2, 3), dropout=0.3, hidden=200, differences=True)
        config.train.l2 = 1e-5
    return config
