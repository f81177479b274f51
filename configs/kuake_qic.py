"""Triage of Chinese medical queries: python -m depcnn_jax.main --config=configs/kuake_qic.py

The files must be fetched by hand; docs/install.md lists them.
"""

from ml_collections import ConfigDict

from depcnn_jax import apply_recipe, default_config


def get_config(recipe: str = "depcnn") -> ConfigDict:
    config = default_config()
    config.data.train = config.data.test = "tfds:kuake_qic"

    # depCNN, as in Zhang, Zhang and Niu (2018).
    config.update(parser="stanza:zh-hans", vectors="skipgram")  # Trained on the set itself.
    config.model.update(embedding="static", max_length=50, depth_span=50)
    config.model.update(windows=(3, 4, 5), filters=100, dropout=0.5)
    config.train.update(optimizer="adam", learning_rate=0.001, batch_size=50, l2=0.01)
    config.train.patience = 10

    apply_recipe(config, recipe)  # Another model changes some of the above.
    config.train.epochs = 200  # Early stopping ends it, where the paper trains for 30.
    if recipe == "transformer":
        config.vectors = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    else:
        config.model.dim = 100  # Of the skip-gram vectors.
    return config
