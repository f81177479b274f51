"""Your own texts with marked spans: depcnn --config=classify_spans --config.data.train=FILE"""

from ml_collections import ConfigDict

from depcnn_jax import load_config

SIZES: dict[str, dict] = {
    "hybrid": {"filters": 64, "layers": 2, "word_dropout": 0.05},  # Three of 96 scored the same.
    "depcnn": {"filters": 100},
    "dtbcnn": {"filters": 150, "pooling": "global"},
}


def get_config(recipe: str = "blend") -> ConfigDict:
    config = load_config(f"classify:{recipe}")
    config.task = "classify_spans"
    if recipe == "transformer":
        return config
    # Chosen on the dev parts of SemEval-2010 and MAMS, where trained word vectors soon overfit.
    config.model.update(embedding="static", vector_norm=6.0, hidden=0, dropout=0.7)
    config.train.update(optimizer="adam", learning_rate=0.003, l2=0.0, average=0.99, patience=5)
    if config.model.encoder in SIZES:
        config.model.update(SIZES[config.model.encoder], embedding_dropout=0.45)
    return config
