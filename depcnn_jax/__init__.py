"""Syntax-aware convolutional sentence models in JAX: depCNN and TBCNN.

The names here are the public interface. Each loads on first use, so that `--help` is quick.
"""

import importlib
from typing import Any

_PUBLIC = {
    "ops.depth": ["tree_depths", "depth_weights"],
    "ops.window_conv": ["dependency_conv", "pooled_dependency_conv"],
    "ops.tree_conv": ["tree_conv"],
    "ops.recursive": ["recursive_vectors"],
    "ops.pooling": ["max_pool", "k_slot_pool", "three_slot_pool"],
    "text.tree": ["Tree"],
    "text.parsers": ["parse"],
    "files.trees": ["read_trees"],
    "text.vocabulary": ["Vocabulary"],
    "data.batch": ["Batch", "Corpus"],
    "models.encoder": ["Encoder", "register_encoder"],
    "models.contract": ["check_encoder"],
    "models.cnn": ["CNN", "DepCNN"],
    "models.tbcnn": ["DTBCNN", "CTBCNN"],
    "models.hybrid": ["HybridCNN"],
    "models.recursive": ["RecursiveNet"],
    "text.example": ["Example"],
    "tasks.base": ["Task", "register_task"],
    "training.state": ["TrainState"],
    "training.step": ["make_train_step"],
    "training.epoch": ["make_train_epoch"],
    "training.losses": ["register_loss"],
    "training.optimizers": ["register_optimizer"],
    "inference.folder": ["load"],
    "matching.faq": ["Faq"],
    "matching.groups": ["dedupe"],
    "config.loading": ["default_config", "load_config"],
    "api": ["prepare", "train_and_evaluate"],
    "experiments.compare": ["compare"],
    "estimator": ["TextClassifier", "TextRegressor"],
    "errors": ["UserError"],
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
