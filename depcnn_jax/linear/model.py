"""A fitted linear model, and its files."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy import sparse

from depcnn_jax.data.preprocessor import Texts
from depcnn_jax.linear.features import (
    Bags,
    Features,
    Matrix,
    MeanVector,
    ParagraphVectors,
    SharedWords,
)
from depcnn_jax.linear.questions import QuestionFeatures
from depcnn_jax.storage import json_line, read_json, write_text

_KINDS = (Bags, MeanVector, SharedWords, ParagraphVectors, QuestionFeatures)
_FEATURES = {kind.__name__: kind for kind in _KINDS}
_DENSE_WEIGHTS = 30_000_000  # Up to this many, a dense copy is quicker and small enough.


@dataclasses.dataclass(frozen=True, eq=False)
class Weights:
    """logits = features @ matrix + bias. The matrix is sparse, as most terms suit few classes."""

    matrix: sparse.csr_array
    bias: Float[np.ndarray, " classes"]

    @classmethod
    def of(cls, matrix: Matrix, bias: Float[np.ndarray, " classes"]) -> Self:
        return cls(sparse.csr_array(matrix, dtype=np.float32), np.asarray(bias, np.float32))

    def product(self, rows: Matrix) -> Float[np.ndarray, "rows classes"]:
        found = rows @ self._quickest
        return np.asarray(found.toarray() if sparse.issparse(found) else found, np.float32)

    def logits(self, rows: Matrix) -> Float[np.ndarray, "rows classes"]:
        return self.product(rows) + self.bias

    @functools.cached_property
    def _quickest(self) -> Matrix:
        return (
            self.matrix.toarray() if np.prod(self.matrix.shape) <= _DENSE_WEIGHTS else self.matrix
        )


@dataclasses.dataclass(frozen=True, eq=False)
class LinearModel:
    """Features and their weights. `share` scales the logits, where a blend has several members."""

    features: Features
    weights: Weights
    share: float = 1.0

    def logits(self, texts: Texts) -> Float[np.ndarray, "examples classes"]:
        return self.share * self.weights.logits(self.features(texts))

    def node_logits(self, texts: Texts, example: int) -> Float[np.ndarray, "nodes classes"]:
        """Returns what each node of an example adds to its logits, beside the bias."""
        return self.share * self.weights.product(self.features.by_node(texts, example))

    @property
    def bias(self) -> Float[np.ndarray, " classes"]:
        return self.share * self.weights.bias

    def save(self, folder: Path) -> None:
        folder.mkdir()
        fields = {f.name: getattr(self.features, f.name) for f in dataclasses.fields(self.features)}  # type: ignore[arg-type]
        arrays: Any = {name: v for name, v in fields.items() if isinstance(v, np.ndarray)}
        others = {name: value for name, value in fields.items() if name not in arrays}
        description = {"features": type(self.features).__name__, "share": self.share}
        write_text(folder / "features.json", json_line(description | {"fields": others}))
        np.savez_compressed(folder / "arrays.npz", bias=self.weights.bias, **arrays)
        sparse.save_npz(folder / "weights.npz", self.weights.matrix)

    @classmethod
    def load(cls, folder: Path) -> Self:
        description = read_json(folder / "features.json")
        with np.load(folder / "arrays.npz") as file:
            arrays = dict(file)
        weights = Weights.of(sparse.load_npz(folder / "weights.npz"), arrays.pop("bias"))
        features = _FEATURES[description["features"]](**description["fields"], **arrays)
        return cls(features, weights, description["share"])
