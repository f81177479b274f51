"""Trained networks as a component of a model. Dev, test and prediction all go through it."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from depcnn_jax.inference.building import build_network
from depcnn_jax.inference.component import Component, FeatureBatch, prefetched
from depcnn_jax.inputs.preprocessor import Preprocessor, Texts
from depcnn_jax.models.hybrid import HybridCNN
from depcnn_jax.models.network import Network, Params
from depcnn_jax.settings import NETWORK
from depcnn_jax.support.forks import refuse_forked_process
from depcnn_jax.support.progress import progress
from depcnn_jax.tasks.base import Task
from depcnn_jax.transformer.dataset import PieceDataset
from depcnn_jax.trees.dataset import Dataset, Packed

_PAIRS_PER_CALL = 512

NetworkFeatures = tuple[Sequence[Float[Array, "distinct dim"]], Packed]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Networks(Component):
    """An ensemble whose members' logits are averaged. A single network is an ensemble of one.

    Attributes:
        network: The Linen module, with no dropout.
        members: The parameters of each member.
    """

    name: str = NETWORK
    network: Network = dataclasses.field(repr=False)
    members: Sequence[Params] = dataclasses.field(repr=False)

    @classmethod
    def of(cls, task: Task, preprocessor: Preprocessor, members: Sequence[Params]) -> "Networks":
        network = build_network(preprocessor, task.head(preprocessor.settings))
        return cls(network=network.without_dropout(), members=members)

    @property
    def params(self) -> Sequence[Params]:
        return self.members

    def featurize(self, texts: Texts) -> Iterator[FeatureBatch]:
        return feature_batches(texts.dataset, self.network)

    def forward(
        self, params: Sequence[Params], features: NetworkFeatures
    ) -> Float[Array, "examples outputs"]:
        return self.averaged(None, params, features)

    def parameter_counts(self) -> dict[str, int]:
        total = sum(array.size for array in jax.tree.leaves(self.members))
        tables = (params.get("embedding", {}).get("offsets", ()) for params in self.members)
        word_vectors = sum(map(np.size, tables))
        return {"model": int(total - word_vectors), "word_vectors": int(word_vectors)}

    def node_logits(self, dataset: Dataset) -> list[Float[np.ndarray, "nodes outputs"]]:
        """Returns the logits at each node of one or more single texts."""
        calls = (
            (self.averaged("node_logits", self.members, features), _nodes_in(features))
            for features, _ in feature_batches(dataset, self.network)
        )
        return np.split(np.concatenate(list(prefetched(calls))), dataset.corpora[0].bounds[1:-1])

    def encoded(self, dataset: Dataset) -> Float[np.ndarray, "members texts examples encoded"]:
        """Runs all but the head, on one or more examples."""

        def of_member(params: Params) -> np.ndarray:
            encode = functools.partial(_apply, self.network, _encoder, params)
            batches = feature_batches(dataset, self.network)
            calls = ((encode(*features), rows) for features, rows in batches)
            return np.concatenate(list(prefetched(calls))).swapaxes(0, 1)

        return np.stack(list(map(of_member, self.members)))

    def text_vectors(self, dataset: Dataset) -> Float[np.ndarray, "members texts encoded"]:
        """Runs only the encoder, on one or more single texts."""
        return self.encoded(dataset)[:, 0]

    def head_logits(
        self,
        texts: Sequence[Float[np.ndarray, "members pairs encoded"]],
        overlap: Float[np.ndarray, "pairs features"],
    ) -> Float[np.ndarray, "pairs outputs"]:
        """Runs only the head, on the `text_vectors` of one or more pairs."""
        parts = []
        for start in range(0, len(overlap), _PAIRS_PER_CALL):
            picks = np.arange(start, start + _PAIRS_PER_CALL) % len(overlap)  # One shape for all.
            by_member = [
                _apply(self.network, _head, params, [t[n, picks] for t in texts], overlap[picks])
                for n, params in enumerate(self.members)
            ]
            parts.append(np.mean(by_member, 0))
        return np.concatenate(parts)[: len(overlap)]

    def averaged(self, method: Any, members: Sequence[Params], features: NetworkFeatures) -> Array:
        """Returns the members' mean output of a method of `Network`. None gives the logits."""
        outputs = [_apply(self.network, method, params, *features) for params in members]
        return outputs[0] if len(outputs) == 1 else _mean(outputs)


def feature_batches(dataset: Dataset, network: Network | None = None) -> Iterator[FeatureBatch]:
    """Packs a dataset in order. One that is scored often can be packed once, and kept."""
    in_bulk = network is None or predicts_in_bulk(network)
    # A transformer is slow enough to need a word on how far it has come.
    with progress(
        "Examples through the network", len(dataset), hidden=not isinstance(dataset, PieceDataset)
    ) as advance:
        for packed, examples in dataset.batches_in_order(in_bulk):
            yield FeatureBatch((packed.distinct_vectors(dataset.vectors), packed), examples)
            advance(examples)


def predicts_in_bulk(network: Network) -> bool:
    """Large batches cost the hybrid twice as much on a CPU, as its wide layers leave the cache."""
    return not isinstance(network.encoder, HybridCNN) or jax.default_backend() != "cpu"


def _apply(network: Network, method: Any, params: Params, *inputs: Any) -> Any:
    refuse_forked_process()
    return _compiled_apply(network, method, params, *inputs)


@jax.jit(static_argnums=(0, 1))
def _compiled_apply(network: Network, method: Any, params: Params, *inputs: Any) -> Any:
    # Accelerators round products by default, which would let a text's batch show in its result.
    with jax.default_matmul_precision("highest"):
        return network.apply({"params": params}, *inputs, method=method)


@jax.jit
def _mean(outputs: Sequence[Array]) -> Any:
    return sum(outputs) / len(outputs)


def _nodes_in(features: NetworkFeatures) -> int:
    _, packed = features
    return int(packed.batches[0].lengths.sum())


def _encoder(
    network: Network, vectors: Sequence[Float[Array, "distinct dim"]], packed: Packed
) -> Float[Array, "examples texts encoded"]:
    return jnp.stack(network.encode(network.embed(vectors, packed), packed), axis=1)


def _head(network: Network, *inputs: Any) -> Float[Array, "examples outputs"]:
    return network.head(*inputs)
