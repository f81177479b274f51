"""Folds the hybrid encoder's tree convolution into its window, where every tree is a chain.

In a chain, a word's head is the word before it, and its one dependent is the word after it. So two
of the five blocks of each layer's input repeat two others, and their kernels can be added up.
"""

import dataclasses

import numpy as np

from depcnn_jax.inference.model import Model
from depcnn_jax.inference.networks import Networks
from depcnn_jax.inputs.parsers.plain import ChainParser
from depcnn_jax.models.hybrid import HybridCNN, Nodes
from depcnn_jax.models.network import Params
from depcnn_jax.trees.batch import Batch
from depcnn_jax.trees.tree import Tree


class _WindowCNN(HybridCNN):
    def tree(self, features: Nodes, batch: Batch, layer: int) -> list[Nodes]:
        return []


def folded_networks(model: Model) -> Networks | None:
    """Returns networks that give the model's logits for its own parser's trees, with less work."""
    preprocessor, networks = model.preprocessor, model.networks
    has_chains = isinstance(model.parser, ChainParser) and preprocessor.settings.trees == "parsed"
    if not networks or not has_chains or preprocessor.marked_spans:  # A cut around spans has gaps.
        return networks
    encoder = networks.network.encoder
    if type(encoder) is not HybridCNN or networks.network.query_encoder:
        return networks

    [name], known = Tree.chain(("_",)).relations, preprocessor.vocabulary.relations
    relation = known.index(name) if name in known[: encoder.relations + 1] else 0
    windows = _WindowCNN(filters=encoder.filters, layers=encoder.layers)
    members = [
        {**params, "encoder": _folded(params["encoder"], encoder.layers, relation)}
        for params in networks.members
    ]
    network = networks.network.clone(encoder=windows)
    return dataclasses.replace(networks, network=network, members=members)


def _folded(params: Params, layers: int, relation: int) -> Params:
    params = dict(params)
    for layer in range(layers):
        down, up = np.asarray(params.pop(f"scales{layer}"))[:, relation, :, None]
        conv = params[f"conv{layer}"]
        own, before, after, head, dependents = np.split(np.asarray(conv["kernel"]), 5)
        kernel = np.vstack([own, before + down * head, after + up * dependents / 2])
        params[f"conv{layer}"] = {**conv, "kernel": kernel}
    return params
