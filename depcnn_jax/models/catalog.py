"""The encoders by name, as `model.encoder` chooses among them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from depcnn_jax.models.baselines.convolutional import DCNN, AdaSent, MaxTDNN
from depcnn_jax.models.baselines.recurrent import GRU, LSTM, RNN, Average, BiLSTM, TreeLSTM
from depcnn_jax.models.baselines.recursive_nets import MVRNN, RNTN, BinaryTreeLSTM, DeepRecursiveNet
from depcnn_jax.models.cnn import CNN, DepCNN
from depcnn_jax.models.encoder import Encoder
from depcnn_jax.models.hybrid import HybridCNN
from depcnn_jax.models.recursive import RecursiveNet
from depcnn_jax.models.registry import Registry
from depcnn_jax.models.tbcnn import CTBCNN, DTBCNN

# A stored model may need a user's encoder under a name that the package has since taken.
ENCODERS = Registry[type[Encoder]]("encoder", replaceable=True)
ENCODERS |= {
    "cnn": CNN,
    "depcnn": DepCNN,
    "hybrid": HybridCNN,
    "recursive": RecursiveNet,
    "dtbcnn": DTBCNN,
    "ctbcnn": CTBCNN,
    "max_tdnn": MaxTDNN,
    "dcnn": DCNN,
    "adasent": AdaSent,
    "average": Average,
    "rnn": RNN,
    "gru": GRU,
    "lstm": LSTM,
    "bilstm": BiLSTM,
    "tree_lstm": TreeLSTM,
    "mv_rnn": MVRNN,
    "rntn": RNTN,
    "deep_recursive": DeepRecursiveNet,
    "binary_tree_lstm": BinaryTreeLSTM,
    "pooled": Average,  # On a transformer, `PooledNetwork` takes its own vector for a text instead.
}

_E = TypeVar("_E", bound=type[Encoder])


def register_encoder(name: str) -> Callable[[_E], _E]:
    """Makes a subclass of `Encoder` available as `model.encoder=name`. Use it as a decorator."""

    def check(cls: type) -> None:
        if not issubclass(cls, Encoder):
            raise TypeError(f"{cls.__name__} must subclass depcnn_jax.Encoder")

    return ENCODERS.decorator(name, check)


def encoder_class(name: str) -> type[Encoder]:
    """Returns the class that a value of `model.encoder` names."""
    return ENCODERS[name]


def encoder_fields(name: str) -> dict[str, Any]:
    """Returns the settings that an encoder takes, with their defaults."""
    defaults = {}
    for field in dataclasses.fields(ENCODERS[name]):
        if field.name in ("parent", "name"):
            continue
        default: Any = field.default
        # A config key has its default's type, so `rate: float = 1` would refuse 0.5.
        if field.type in (float, "float") and type(default) is int:
            default = float(default)
        defaults[field.name] = default
    return defaults


def encoder_keys(*names: str) -> dict[str, Any]:
    """Returns the config keys of the named encoders, or else of all, with their defaults."""
    return {
        f"model.{field}": default
        for name in names or ENCODERS
        for field, default in encoder_fields(name).items()
    }


def build_encoder(name: str, settings: Mapping[str, Any]) -> Encoder:
    """Builds an encoder from those of the `model.*` settings that it takes."""
    return ENCODERS[name](**{key: settings[key] for key in encoder_fields(name) if key in settings})
