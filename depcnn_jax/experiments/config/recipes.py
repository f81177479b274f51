"""The recipes: each names one model, with the keys that it changes."""

from typing import Any

from depcnn_jax.settings import BASELINES, BLEND, POOLED

# Tree models need no fixed length; this one only bounds a batch.
_TREES = {"model.max_length": 1000, "train.l2": 1e-5}
_TBCNN = {**_TREES, "model.filters": 300, "model.hidden": 200, "model.embedding_dropout": 0.4}
_RECURRENT = {"model.filters": 150, "model.embedding_dropout": 0.3}
_RECURRENT |= {"train.l2": 1e-5, "train.average": 0.99, "train.patience": 5}
_GATED = {**_RECURRENT, "train.learning_rate": 0.004}
_AVERAGE = {"model.dropout": 0.0, "train.l2": 1e-4, "train.learning_rate": 0.01}
_BEST = {**_TREES, "model.encoder": "hybrid", "model.filters": 96, "model.layers": 2}
_BEST |= {"model.relations": 40, "model.embedding_dropout": 0.3, "model.word_dropout": 0.1}
_BEST |= {"train.learning_rate": 0.002, "train.l2": 0.0, "train.average": 0.99}
_BEST |= {"train.patience": 4, "train.goal": "likelihood"}
_BLEND = {**_BEST, "learner": BLEND, "model.correct_typos": True}
_BLEND |= {"model.embedding": "non_static", "train.optimizer": "lazy_adam"}
_BLEND |= {"train.learning_rate": 0.003, "train.patience": 3}
# On pairs, dev gained from telling depCNN which words match, and not from the hybrid encoder.
MATCHING = ("model.overlap_features", "model.overlap_embedding", "model.soft_matches")
_PAIR_BLEND = {**_BLEND, **dict.fromkeys(MATCHING, True), "model.encoder": "depcnn"}
_PAIR_BLEND |= {"model.windows": (1, 2), "model.filters": 150, "model.embedding_dropout": 0.1}
_PAIR_BLEND |= {"model.hidden": 200, "model.differences": True, "model.bilinear": False}
_PAIR_BLEND |= {"model.dropout": 0.3, "train.learning_rate": 0.0015}
# The other systems of the TBCNN paper's tables, at their own papers' sizes.
_OTHERS = {**_TREES, "model.embedding_dropout": 0.2, "model.dropout": 0.2, "train.average": 0.99}
_OTHERS |= {"train.learning_rate": 0.003, "train.patience": 3}
_SIZES: dict[str, dict[str, Any]] = {
    "max_tdnn": {},
    "dcnn": {"model.filters": 48, "model.windows": (10, 7), "model.slots": 5},
    "adasent": {"model.filters": 64},
    "mv_rnn": {"model.filters": 25},
    "rntn": {"model.filters": 30},
    "deep_recursive": {"model.filters": 174, "model.layers": 4, "train.learning_rate": 0.001},
    "binary_tree_lstm": {"model.filters": 150},
}
_TRANSFORMER = {
    "vectors": "hf:sentence-transformers/all-MiniLM-L6-v2",
    "parser": "auto",
    "transformer.tune": True,
    "transformer.best_window": True,
    "model.encoder": POOLED,
    "model.max_length": 10_000,
    "model.plain_spelling": True,
    "model.dropout": 0.0,
    "model.bilinear": False,
    "train.epochs": 100,
    "train.optimizer": "adamw",
    "train.l2": 0.0,
    "train.batch_size": 32,
    "train.warmup_epochs": 0.5,
    "train.average": 0.99,
    "train.patience": 2,
    "train.goal": "likelihood",
    "train.min_delta": 0.002,
    "train.dtype": "auto",
}
RECIPES: dict[str, dict[str, Any]] = {
    "blend": _BLEND,
    "pair_blend": _PAIR_BLEND,
    "transformer": _TRANSFORMER,
    "best": _BEST,
    "soft_match": dict.fromkeys(MATCHING, True),
    "depcnn": {},
    "cnn": {"model.encoder": "cnn"},
    "dtbcnn": {**_TBCNN, "model.encoder": "dtbcnn", "model.pooling": "k_slot"},
    "ctbcnn": {**_TBCNN, "model.encoder": "ctbcnn", "model.pooling": "three_slot"},
    "recursive": {**_TREES, "model.encoder": "recursive"},
    "average": {"model.encoder": "average", **_AVERAGE},
    "rnn": {**_RECURRENT, "model.encoder": "rnn"},
    **{name: {**_GATED, "model.encoder": name} for name in ("gru", "lstm", "bilstm")},
    "tree_lstm": {**_TREES, **_GATED, "model.encoder": "tree_lstm"},
    **{name: {**_OTHERS, "model.encoder": name, **sizes} for name, sizes in _SIZES.items()},
    **{name: {"learner": name} for name in BASELINES},
}
