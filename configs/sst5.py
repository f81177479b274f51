"""SST-5: python -m depcnn_jax.main --config=configs/sst5.py[:RECIPE]

With no recipe this trains depCNN. `:cnn` leaves out its depth layer, and `:dtbcnn` and `:ctbcnn`
are the two TBCNNs.
"""

from ml_collections import ConfigDict

from depcnn_jax import apply_recipe, default_config, load_config


def get_config(recipe: str = "depcnn") -> ConfigDict:
    if recipe in NODE_CLASSIFIERS:
        return load_config(f"sst5_nodes:{recipe}")

    config = default_config()
    config.data.train = config.data.dev = config.data.test = "tfds:sst5"
    config.data.negative, config.data.positive = ("0", "1"), ("3", "4")  # For the two-class score.

    # depCNN, as in Zhang, Zhang and Niu (2018).
    config.parser = "stanza:en"
    config.vectors = "glove:6B.300d"
    config.model.embedding = "static"  # Or rand, non_static or multi.
    config.model.max_length = 50
    config.model.depth_span = 50  # The side of the depth layer's matrix.
    config.model.windows = (3, 4, 5)  # The filters' widths.
    config.model.filters = 100  # Of each width.
    config.model.dropout = 0.5
    config.train.l2 = 0.01
    config.train.optimizer = "adam"
    config.train.learning_rate = 0.001
    config.train.batch_size = 50
    config.train.patience = 6

    apply_recipe(config, recipe)  # Another model changes some of the above.
    config.update_from_flattened_dict(RECIPE_SETTINGS.get(recipe, {}))
    config.train.epochs = 200  # Early stopping ends it, where the paper trains for 30.
    return config


# As in Mou et al. (2015), every labelled phrase is a training example. In this table and the next
# ones, the values that are not the paper's were chosen on dev.
ON_PHRASES = {
    "data.phrases": True,
    "train.batch_size": 200,
    "train.average": 0.999,
    "train.patience": 3,
    "train.pretrain_epochs": 3,  # Of c-TBCNN's recursive net.
}
DTBCNN = ON_PHRASES | {
    "model.embedding": "non_static",
    "model.filters": 300,
    "model.relations": 15,  # The commonest have a matrix each, and the rest share one.
    "model.pooling": "k_slot",  # Or global.
    "model.slots": 2,
    "model.hidden": 200,
    "model.embedding_dropout": 0.3,  # The paper has 0.4.
    "model.dropout": 0.1,  # The paper has 0.5.
    "train.l2": 1e-5,
}
CTBCNN = ON_PHRASES | {
    "parser": "given",  # The treebank's own trees.
    "model.filters": 300,
    "model.pooling": "global",  # Or three_slot.
    "model.hidden": 200,
    "model.embedding_dropout": 0.0,  # The paper has 0.4.
    "model.dropout": 0.1,  # The paper has 0.5.
    "train.l2": 1e-5,
}
BEST = ON_PHRASES | {
    "model.embedding_dropout": 0.2,
    "model.word_dropout": 0.0,
    "model.dropout": 0.2,
    "train.learning_rate": 0.004,
    "train.average": 0.998,
}
RECURSIVE = ON_PHRASES | {"parser": "given", "model.embedding": "non_static", "model.dropout": 0.2}
DCNN = ON_PHRASES | {"parser": "chain", "train.patience": 2}  # It reads no trees.
RECIPE_SETTINGS = {
    "dtbcnn": DTBCNN,
    "ctbcnn": CTBCNN,
    "best": BEST,
    "recursive": RECURSIVE,
    "dcnn": DCNN,
    "max_tdnn": DCNN | {"model.embedding": "rand", "model.dim": 48},  # Its paper's vectors.
}
# These learn from the label of every node at once, which is another task.
NODE_CLASSIFIERS = ("mv_rnn", "rntn", "deep_recursive", "binary_tree_lstm")
