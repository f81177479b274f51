"""Holds an encoder to its contract, on made-up trees."""

import dataclasses
import functools
import json
from typing import Any

import flax.errors
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from depcnn_jax.inputs.text.transforms import binarized
from depcnn_jax.inputs.vocabulary import Vocabulary
from depcnn_jax.models.encoder import Encoder, has_node_vectors
from depcnn_jax.support.errors import brief
from depcnn_jax.trees.batch import SMALL, Batch, Size, with_bounds
from depcnn_jax.trees.corpus import Corpus
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree

# One word, a chain, a star, a forest and two other trees.
_SHAPES = [[-1], range(-1, 6), [2, 2, -1, 2, 2], [1, -1, 3, -1, 3], [1, 2, -1, 4, 2, 2], [1, -1]]
_ODD_SIZE = Size(nodes=71, distinct=23)  # So that no axis can pass for another.
_TOLERANCE = 1e-3  # Of the largest feature. Rounding stays far below it.
_STATE_ERRORS = (
    flax.errors.ScopeCollectionNotFound,
    flax.errors.ScopeVariableNotFoundError,
    flax.errors.ModifyScopeVariableError,
)


def check_encoder(encoder: Encoder, *, dim: int = 48) -> None:
    """Raises a `UserError` that names the part of the contract which an encoder breaks.

    Args:
        encoder: An instance, such as `Mine(width=8)`. Small sizes make the check quick.
        dim: The width of the word vectors that it is given.
    """
    if not isinstance(encoder, Encoder):
        raise UserError("check_encoder takes an instance of a subclass of Encoder, as in Mine()")
    trial = _Trial(encoder, dim)
    trial.check_fields()
    trial.check_shapes()
    trial.check_independence()
    trial.check_padding()
    trial.check_pooling()
    trial.check_gradients()


@functools.lru_cache(maxsize=64)
def quick_fault(encoder: Encoder, dim: int) -> str:
    """Refuses an encoder that cannot train. Returns a warning if its texts affect each other."""
    trial = _Trial(encoder, dim)
    trial.check_shapes()
    try:
        trial.check_independence()
    except UserError as error:
        return f"check_encoder fails, so these scores cannot be trusted: {error}"
    return ""


class _Trial:
    def __init__(self, encoder: Encoder, dim: int) -> None:
        self.encoder = encoder
        rng = np.random.default_rng(0)

        def names(kind: str, count: int) -> list[str]:
            return [f"{kind}{number}" for number in rng.integers(9, size=count)]

        trees = [
            Tree(names("w", len(s)), s, names("r", len(s)), names("t", len(s))) for s in _SHAPES
        ]
        trees = [
            tree.with_features(
                {name: [*rng.random(len(tree.words))] for name in encoder.node_features}
            )
            for tree in trees
        ]
        trees = trees if encoder.trees == "dependency" else list(map(binarized, trees))
        vocabulary = Vocabulary.fit(trees, dim=dim, relations=getattr(encoder, "relations", 15))
        self.corpus = Corpus.encode(trees, vocabulary, getattr(encoder, "max_length", None))
        self.texts = list(range(len(trees)))
        self._apply = jax.jit(functools.partial(self.apply, None))

    def broken(self, part: str, fault: str) -> UserError:
        return UserError(f"{type(self.encoder).__name__} breaks the contract on {part}: {fault}")

    def inputs(self, picks: list[int], size: Size = SMALL) -> tuple[np.ndarray, Batch]:
        """Every batch has the same number of places, so that one program serves."""
        spare = [-1] * (len(self.texts) + 1 - len(picks))
        batch = self.corpus.batch(picks + spare, size)
        return 4 * self.corpus.vectors[batch.vector_rows], batch

    def init(self, *inputs: Any) -> Any:
        return self.encoder.init(jax.random.key(0), *inputs, False).get("params", {})

    @functools.cached_property
    def params(self) -> Any:
        """With noise, since a weight that starts at zero would hide a fault."""
        start = jax.jit(self.init)(*self.inputs([0]))
        rng = np.random.default_rng(0)

        def noisy(array: Array) -> np.ndarray:
            fan_in = array.shape[-2] if array.ndim > 1 else 1
            spread = 0.3 / fan_in**0.5
            return np.asarray(array) + rng.normal(0, spread, array.shape).astype(array.dtype)

        return jax.tree.map(noisy, start)

    def apply(self, method: str | None, params: Any, *inputs: Any, train: bool = False) -> Any:
        rngs = {"dropout": jax.random.key(0)} if train else {}
        with jax.default_matmul_precision("highest"):
            return self.encoder.apply({"params": params}, *inputs, train, method=method, rngs=rngs)

    def encode(self, picks: list[int]) -> Float[np.ndarray, "texts features"]:
        return np.asarray(self._apply(self.params, *self.inputs(picks)))

    def check_fields(self) -> None:
        for name in {field.name for field in dataclasses.fields(self.encoder)} - {"parent", "name"}:
            value = getattr(self.encoder, name)
            try:
                json.dumps(value)
                hash(value)
            except TypeError:
                fault = f"{name} is a {type(value).__name__}; use numbers, strings and tuples"
                raise self.broken("fields", fault) from None

    def check_shapes(self) -> None:
        _, batch = self.inputs(self.texts, _ODD_SIZE)
        wanted: dict[str | None, tuple[str, int]] = {None: ("[batch.texts, features]", batch.texts)}
        if has_node_vectors(type(self.encoder)):
            wanted = {"node_vectors": ("[nodes, width]", len(batch.index))} | wanted
        for method, (form, length) in wanted.items():
            for train in (False, True):
                shape = getattr(self._trace(method, train), "shape", "no array")
                if len(shape) != 2 or shape[0] != length:
                    fault = f"{method or 'it'} gives {shape}, and not {form} with {length} rows"
                    raise self.broken("shapes", fault)

    def _trace(self, method: str | None, train: bool) -> Any:
        def run(*inputs: Any) -> Any:
            key = jax.random.key(0)
            params = self.encoder.init(key, *inputs, False, method=method).get("params", {})
            return self.apply(method, params, *inputs, train=train)

        try:
            return jax.eval_shape(run, *self.inputs(self.texts, _ODD_SIZE))
        except _STATE_ERRORS:
            fault = "it keeps variables other than params, as nn.BatchNorm does; use nn.LayerNorm"
            raise self.broken("state", fault) from None
        except flax.errors.InvalidRngError as error:
            fault = (
                f"draw only when train is true, and from the dropout stream ({brief(error)[:70]})"
            )
            raise self.broken("randomness", fault) from None

    def check_independence(self) -> None:
        alone = np.stack([self.encode([text])[0] for text in self.texts])
        if not np.isfinite(alone).all():
            raise self.broken(
                "finite values", "a text gets NaN or infinity; mask padding with where"
            )
        for picks in (self.texts, self.texts[::-1]):
            gap = _gap(self.encode(picks)[: len(picks)], alone[picks])
            if gap > _TOLERANCE:
                fault = f"a text's vector moves by {gap:.1%} beside others; "
                fault += "mask by batch.segments, and any index of -1, which reads the last node"
                raise self.broken("independence", fault)

    def check_padding(self) -> None:
        usual = self.encode(self.texts)
        if not np.isfinite(usual).all():
            raise self.broken("finite values", "a place that holds no text gets NaN or infinity")
        full = self.corpus.batch(
            self.texts, Size(int(self.corpus.bounds[-1]), len(self.corpus.words))
        )
        inputs = 4 * self.corpus.vectors[full.vector_rows], with_bounds(full)
        fresh = jax.eval_shape(self.init, *inputs)
        if jax.tree.map(np.shape, fresh) != jax.tree.map(np.shape, self.params):
            raise self.broken("shapes", "those of its parameters depend on the batch")
        unpadded = np.asarray(self._apply(self.params, *inputs))
        gap = _gap(unpadded, usual[: len(self.texts)])
        if gap > _TOLERANCE:
            fault = (
                f"a text's vector moves by {gap:.1%} without it; an index of -1 reads the last node"
            )
            raise self.broken("padding", fault)

    def check_pooling(self) -> None:
        def pooled(params: Any, rows: Array, batch: Batch) -> Any:
            nodes = self.apply("node_vectors", params, rows, batch)
            return self.encoder.apply({"params": params}, nodes, batch, method="pool")

        if has_node_vectors(type(self.encoder)):
            from_nodes = np.asarray(jax.jit(pooled)(self.params, *self.inputs(self.texts)))
            usual = self.encode(self.texts)
            if from_nodes.shape != usual.shape or _gap(from_nodes, usual) > _TOLERANCE:
                raise self.broken("pooling", "__call__ differs from pool of node_vectors")

    def check_gradients(self) -> None:
        def total(params: Any, rows: Array, batch: Batch) -> Array:
            encoded = self.apply(None, params, rows, batch, train=True)
            return jnp.sin(encoded[: len(self.texts)]).sum()

        d_params, d_rows = jax.jit(jax.grad(total, (0, 1)))(self.params, *self.inputs(self.texts))
        for path, gradient in jax.tree.leaves_with_path({"": d_params, "rows": d_rows}):
            if not np.isfinite(gradient).all():
                name = jax.tree_util.keystr(path, simple=True, separator="/").lstrip("/")
                fault = f"that of {name} is not finite; guard any division or root at padding"
                raise self.broken("gradients", fault)


def _gap(actual: np.ndarray, expected: np.ndarray) -> float:
    """Returns the largest difference, relative to the largest expected value."""
    return float(
        np.nan_to_num(np.abs(actual - expected), nan=1).max() / (np.abs(expected).max() or 1)
    )
