"""TREC question types: python -m depcnn_jax.main --config=configs/trec.py[:RECIPE]"""

from ml_collections import ConfigDict

from depcnn_jax import apply_recipe, default_config


def get_config(recipe: str = "depcnn") -> ConfigDict:
    config = default_config()
    config.data.train = config.data.test = "tfds:trec"  # A tenth of train is held out as dev.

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
    config.train.patience = 10

    apply_recipe(config, recipe)  # Another model changes some of the above.
    config.update_from_flattened_dict(RECIPE_SETTINGS.get(recipe, {}))
    config.train.epochs = 200  # Early stopping ends it, where the paper trains for 30.
    return config


# d-TBCNN is from Mou et al. (2015). The values that are not a paper's were chosen on dev.
DTBCNN = {
    "model.embedding": "non_static",  # The paper's are static.
    "model.filters": 300,  # The paper has 30.
    "model.relations": 15,  # The commonest have a matrix each, and the rest share one.
    "model.pooling": "k_slot",  # Or global.
    "model.slots": 2,
    "model.hidden": 0,  # The paper has 25.
    "model.embedding_dropout": 0.5,  # The paper has 0.3.
    "model.dropout": 0.5,  # The paper has 0.05.
    "train.batch_size": 50,  # The paper has 200.
    "train.l2": 1e-4,  # The paper has 1e-5.
    "train.average": 0.99,
}
DCNN = {
    "model.windows": (8,),  # Its paper's one layer.
    "model.maps": 5,
    "model.slots": 4,
    "model.filters": 128,  # Its paper has 32 rows.
    "model.dropout": 0.5,
    "train.patience": 8,
}
RECIPE_SETTINGS = {
    "dtbcnn": DTBCNN,
    "dcnn": DCNN,
    "best": {"train.patience": 10, "train.average": 0.997},
    "adasent": {"train.patience": 5},
}
