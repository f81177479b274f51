"""The benchmark is fair only if its PyTorch side is the same model."""

import jax
import numpy as np
import pytest
import torch
from helpers import awkward_trees, fit_encoding
from torch_peer import TorchDepCNN, TorchTrainer

import depcnn_jax as dj
from depcnn_jax.models.network import build_network, init_params
from depcnn_jax.training.step import Settings
from depcnn_jax.training.trainer import Trainer


def test_both_sides_have_the_same_losses_from_the_same_weights():
    examples, labels = list(zip(awkward_trees("dependency"))), np.array([0, 1, 2, 0, 1, 2, 0])
    encoding = fit_encoding(examples, dim=5, filters=4, max_length=50)
    dataset = encoding.encode(examples)
    [corpus] = dataset.corpora
    network = build_network(encoding, 3)
    params = jax.device_get(init_params(network, encoding, jax.random.key(0)))

    encoder, output = params["encoder"], params["head"]["output"]
    weights = {
        "embedding.weight": corpus.vectors,
        "depth.weight": encoder["depth_kernel"],
        "depth.bias": encoder["depth_bias"],
        "output.weight": output["kernel"].T,
        "output.bias": output["bias"],
    }
    for number, width in enumerate((3, 4, 5)):
        weights[f"convs.{number}.weight"] = encoder[f"conv{width}_kernel"].T
        weights[f"convs.{number}.bias"] = encoder[f"conv{width}_bias"]
    peer = TorchDepCNN(corpus.vectors, 3, (3, 4, 5), 4, 50, dropout=0.0)
    peer.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    ours = Trainer(
        network, params, {}, dataset, labels, Settings(**dj.default_config().train), seed=0
    )
    theirs = TorchTrainer(peer, corpus, labels, batch_size=50, learning_rate=1e-3, l2=0.01)
    for epoch in range(5):
        assert ours.run_epoch(epoch) == pytest.approx(theirs.run_epoch(epoch), rel=1e-5)
