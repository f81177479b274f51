"""TREC-QA answer ranking: python -m depcnn_jax.main --config=configs/trecqa.py[:RECIPE]

For TRAIN-ALL, add --config.data.train=tfds:trecqa_all --config.model.filters=100.
"""

from ml_collections import ConfigDict

from depcnn_jax import apply_recipe, default_config, encoder_class


def get_config(recipe: str = "depcnn") -> ConfigDict:
    config = default_config(task="rank")
    config.data.train = config.data.dev = config.data.test = "tfds:trecqa"
    config.data.split = "text"

    # A depCNN for each side, as in Zhang, Zhang and Niu (2018).
    config.vectors = "glove:6B.300d"  # The paper's have 50 dimensions.
    config.model.update(embedding="static", dropout=0.5, bilinear=True)
    config.train.update(optimizer="adam", learning_rate=0.001)  # The paper has SGD.
    config.train.update(batch_size=50, l2=0.01)

    apply_recipe(config, recipe)  # Another model changes some of the above.
    if recipe == "transformer":
        config.vectors, config.transformer.joint = "hf:cross-encoder/ms-marco-MiniLM-L6-v2", True
        return config

    # Every other model has the paper's sizes, inputs and early stopping.
    config.model.update(query_length=33, max_length=60, depth_span=60)
    config.model.update(windows=(4, 5), filters=50)
    config.model.update(overlap_features=True, overlap_embedding=True)
    config.train.update(epochs=50, patience=3)
    if encoder_class(config.model.encoder).trees == "dependency":
        config.parser = "given"  # The files' own dependency trees.
    return config
