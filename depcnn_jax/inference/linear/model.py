"""A fitted linear model as a component of a model, and its files."""

import dataclasses
import functools
import importlib
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from depcnn_jax.inference.component import Component, FeatureBatch
from depcnn_jax.inference.linear.features import (
    FeatureRows,
    Features,
    Matrix,
)
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.support.json_text import json_line
from depcnn_jax.support.sparse import SparseRows

# The module of each class of features. It is imported on use, so an export ships only its own.
_FEATURES = {
    "Bags": ".features",
    "MeanVector": ".features",
    "RegionVectors": ".features",
    "SharedWords": ".features",
    "ParagraphVectors": ".baselines.paragraph_vectors",
    "QuestionFeatures": ".baselines.questions",
}
CORRECTIONS = "corrections"  # Starts the name of each component that a continued run adds.
_MAX_DENSE = 30_000_000  # Up to this many coefficients, a dense copy is quicker and small enough.

LinearParams = tuple[FeatureRows, Float[np.ndarray, " classes"]]


@dataclasses.dataclass(frozen=True, eq=False)
class Coefficients:
    """logits = features @ matrix + bias. The matrix is sparse, as most terms suit few classes."""

    matrix: SparseRows
    bias: Float[np.ndarray, " classes"]

    @classmethod
    def of(cls, matrix: Matrix, bias: Float[np.ndarray, " classes"]) -> Self:
        return cls(SparseRows.of(matrix.astype(np.float32)), np.asarray(bias, np.float32))

    @functools.cached_property
    def params(self) -> LinearParams:
        is_small = np.prod(self.matrix.shape) <= _MAX_DENSE
        return self.matrix.toarray() if is_small else self.matrix, self.bias

    def logits(self, rows: Matrix) -> Float[np.ndarray, "rows classes"]:
        return affine(self.params, rows if isinstance(rows, np.ndarray) else SparseRows.of(rows))


def affine(params: LinearParams, rows: Any) -> Any:
    """Returns `rows @ matrix + bias`, for `SparseRows` and the arrays of NumPy and JAX alike."""
    matrix, bias = params
    return (rows @ matrix).astype(np.float32) + bias[None]


@dataclasses.dataclass(frozen=True, eq=False)
class LinearModel(Component):
    """A featurizer, and the coefficients of its features."""

    features: Features = dataclasses.field(repr=False)
    coefficients: Coefficients = dataclasses.field(repr=False)

    @property
    def params(self) -> LinearParams:
        return self.coefficients.params

    def featurize(self, texts: Texts) -> list[FeatureBatch]:
        return [FeatureBatch(self.features.rows(texts), len(texts))]

    def forward(self, params: LinearParams, features: FeatureRows) -> Any:
        return affine(params, features)

    def parameter_counts(self) -> dict[str, int]:
        return {"model": len(self.coefficients.matrix.data) + len(self.coefficients.bias)}

    @property
    def is_explainable(self) -> bool:
        return self.features.is_a_sum_over_words

    def node_logits(self, texts: Texts, example: int) -> Float[np.ndarray, "nodes classes"]:
        """Returns what each node of an example adds to its logits, beside the bias."""
        matrix, bias = self.params
        return affine((matrix, np.zeros_like(bias)), self.features.by_node(texts, example))

    def save(self, folder: Path) -> None:
        folder.mkdir()
        names = (field.name for field in dataclasses.fields(self.features))  # type: ignore[arg-type]
        fields = {name: getattr(self.features, name) for name in names}
        arrays: Any = {name: v for name, v in fields.items() if isinstance(v, np.ndarray)}
        others = {name: value for name, value in fields.items() if name not in arrays}
        kind = type(self.features).__name__
        description = {"features": kind, "share": self.weight, "fields": others}
        (folder / "features.json").write_text(json_line(description), "utf-8")
        np.savez_compressed(folder / "arrays.npz", bias=self.coefficients.bias, **arrays)
        matrix = self.coefficients.matrix
        entries: Any = {name: getattr(matrix, name) for name in ("data", "indices", "indptr")}
        # As `scipy.sparse.save_npz` lays it out.
        np.savez_compressed(folder / "weights.npz", format=b"csr", shape=matrix.shape, **entries)

    @classmethod
    def load(cls, folder: Path, name: str, description: dict[str, Any]) -> Self:
        """Opens a saved model, given its `features.json` as today's format has it."""
        with np.load(folder / "arrays.npz") as file:
            arrays = dict(file)
        with np.load(folder / "weights.npz") as file:
            data = file["data"].astype(np.float32, copy=False)
            matrix = SparseRows(data, file["indices"], file["indptr"], int(file["shape"][1]))
        coefficients = Coefficients(matrix, arrays.pop("bias"))
        kind = description["features"]
        module = importlib.import_module(_FEATURES[kind], __package__)
        features = getattr(module, kind)(**description["fields"], **arrays)
        return cls(features, coefficients, name=name, weight=description["share"])
