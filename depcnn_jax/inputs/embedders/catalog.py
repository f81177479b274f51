"""Word vectors by name. A new kind is an `Embedder` in a file here, and an entry in the table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from depcnn_jax.inputs.embedders.base import Embedder, VectorOptions
from depcnn_jax.inputs.embedders.contextual import FlaxEmbedder
from depcnn_jax.inputs.embedders.static import StaticEmbedder
from depcnn_jax.inputs.embedders.subword import SubwordEmbedder
from depcnn_jax.inputs.embedders.torch_transformer import TorchEmbedder
from depcnn_jax.inputs.embedders.trained import RandomEmbedder, SkipgramEmbedder
from depcnn_jax.inputs.embedders.transformer import PieceEmbedder
from depcnn_jax.support.prepared import Source
from depcnn_jax.trees.tree import Tree

# The first that accepts a name gets it, and the last takes any name for a file's.
EMBEDDERS: tuple[type[Embedder], ...] = (
    RandomEmbedder,
    SubwordEmbedder,
    PieceEmbedder,
    FlaxEmbedder,
    TorchEmbedder,
    SkipgramEmbedder,
    StaticEmbedder,
)


def embedder_class(name: str) -> type[Embedder]:
    """Returns the kind of embedder for a value of `vectors`, or for "", which is none."""
    return next(kind for kind in EMBEDDERS if kind.accepts(name))


def prepared_vectors(name: str) -> Source:
    return Source(f"the vectors {name}", embedder_class(name).locate(name))


def identify_vectors(name: str) -> str:
    """Returns a hash of the vectors, or of the copy that was prepared where they are absent."""
    return prepared_vectors(name).identify(lambda: embedder_class(name).identify(name))


def open_embedder(name: str, trees: Sequence[Tree] = (), dim: int = 0, **options: Any) -> Embedder:
    """Opens the named vectors. Only those with no pretraining read the training trees and `dim`."""
    return embedder_class(name).open(
        name, identify_vectors(name), trees, VectorOptions(dim, **options)
    )


def load_embedder(folder: Path, stored_as: str | None, dim: int) -> Embedder:
    """Opens the vectors of a saved model."""
    return {kind.stored_as: kind for kind in EMBEDDERS}[stored_as].load(folder, dim)
