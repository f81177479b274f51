"""The benchmark is fair only if its PyTorch side is the same model."""

import dataclasses
import types

import jax
import numpy as np
import pytest
import torch
from helpers import awkward_trees, fit_preprocessor, marked_trees, network_for
from sides import as_arrays
from torch_encoders import DEPCNN_FORMS, PLACES
from torch_peer import Peer
from torch_tuning import BFLOAT16, FLOAT32, ONEDNN, Tuning, fastest

import depcnn_jax as dj
from depcnn_jax.inference.building import init_params
from depcnn_jax.inference.networks import Networks, feature_batches
from depcnn_jax.tasks import TASKS
from depcnn_jax.training.objective import TrainingSet
from depcnn_jax.training.settings import TrainSettings
from depcnn_jax.training.trainer import Trainer

TREE = {"encoder": "dtbcnn", "embedding": "non_static", "hidden": 6, "dropout_by_word": True}


def in_torch_layout(params):
    encoder, weights = params["encoder"], {}
    for name, layer in {"output": "output", "hidden": "hidden.0"}.items():
        if dense := params["head"].get(name):
            weights |= {f"{layer}.weight": dense["kernel"].T, f"{layer}.bias": dense["bias"]}
    if "depth_kernel" in encoder:
        arrays = {"depth.weight": encoder["depth_kernel"], "depth.bias": encoder["depth_bias"]}
        for number, kernel in enumerate(np.split(encoder["conv_kernel"], [3, 7])):
            arrays[f"convs.{number}.weight"] = kernel.transpose(1, 2, 0)
            arrays[f"convs.{number}.bias"] = np.split(encoder["conv_bias"], 3)[number]
        by_offset = encoder["conv_kernel"][[0, 3, 7, 1, 4, 8, 2, 5, 9, 6, 10, 11]]
        arrays |= {"kernels.weight": np.vstack(by_offset), "bias": encoder["conv_bias"]}
    elif "conv0_bias" in encoder:
        arrays = {"parent.weight": encoder["conv0_parent_kernel"].T}
        arrays |= {"parent.bias": encoder["conv0_bias"], "kernels": encoder["conv0_child_kernels"]}
        if inner := encoder.get("composition"):
            arrays |= {
                "compose.weight": np.vstack(inner["kernel"]).T,
                "compose.bias": inner["bias"],
            }
    elif "forget_kernel" in encoder:
        arrays = {"below.weight": encoder["children_kernel"].T}
        arrays |= {"forget.weight": encoder["forget_kernel"].T}
    else:
        arrays = {f"convs.{n}.weight": encoder[f"conv{n}"]["kernel"].T for n in range(2)}
        arrays |= {f"convs.{n}.bias": encoder[f"conv{n}"]["bias"] for n in range(2)}
    if words := encoder.get("words"):
        arrays |= {"words.weight": words["kernel"].T, "words.bias": words["bias"]}
    if marks := params.get("marks"):
        arrays = {f"hybrid.{name}": array for name, array in arrays.items()}
        tables = [np.column_stack([marks[name], marks[f"{name}_logits"]]) for name in PLACES]
        arrays["table"] = np.vstack(tables)
    weights |= {f"encoder.{name}": array for name, array in arrays.items()}
    return {name: torch.tensor(array) for name, array in weights.items()}


@pytest.mark.parametrize(
    ("task", "model", "train"),
    [
        ("classify", {}, {}),
        ("classify", {"embedding": "multi"}, {"optimizer": "lazy_adam"}),
        ("classify", TREE, {}),
        ("classify", {"encoder": "ctbcnn"}, {}),
        ("classify", {"encoder": "tree_lstm", "dropout_by_word": True}, {}),
        ("classify", {"encoder": "hybrid", "layers": 2}, {}),
        ("classify_spans", {"encoder": "hybrid", "layers": 2, "vector_norm": 6.0}, {}),
        ("duplicates", {"overlap_features": True}, {}),
    ],
    ids=str,
)
def test_both_sides_have_the_same_losses_from_the_same_weights(task, model, train):
    kind = "constituency" if model.get("encoder") == "ctbcnn" else "dependency"
    sides = [awkward_trees(kind, seed) for seed in range(1 + (task == "duplicates"))]
    sides = [marked_trees()] if task == "classify_spans" else sides
    examples, labels = (
        list(zip(*sides, strict=True)),
        np.resize([0, 1, 1, 0, 1, 0, 0], len(sides[0])),
    )
    preprocessor = fit_preprocessor(examples, task, dim=5, filters=4, max_length=50, **model)
    fitted = TASKS[task](classes=("0", "1"))
    if task == "classify_spans":
        preprocessor = dataclasses.replace(preprocessor, marked_spans=2)
    dataset, network = preprocessor.encode(examples), network_for(preprocessor, fitted)
    params = jax.device_get(init_params(network, preprocessor, jax.random.key(0)))
    train = {**dj.default_config().train, "learning_rate": 0.01, **train}

    ours = Trainer(
        network, params, TrainingSet(dataset, labels, fitted), TrainSettings(**train), seed=0
    )
    config = {"task": task, "model": preprocessor.settings.to_dict(), "train": train}
    losses = []
    for epoch in range(5):
        penalty = train["l2"] * float(network.penalty(ours.params()))
        losses.append(ours.run_epoch(epoch) - penalty)
    networks = Networks.of(fitted, preprocessor, [ours.params()])
    logits = np.concatenate([*networks.start(feature_batches(dataset))])

    for form in [""] if "encoder" in model else DEPCNN_FORMS:
        for precision, tolerance in {FLOAT32: 1e-4, BFLOAT16: 0.05}.items():
            theirs = Peer(config, as_arrays(dataset, labels), Tuning(precision, True, form))
            theirs.network.load_state_dict(in_torch_layout(params), strict=False)
            assert [theirs.round("epoch")() for _ in losses] == pytest.approx(losses, rel=tolerance)
            if precision == FLOAT32:  # Adam magnifies bfloat16's rounding of small gradients.
                np.testing.assert_allclose(logits, theirs.round("predict")(), atol=tolerance)


def test_the_probe_keeps_each_setting_that_is_faster_and_no_other():
    def make(tuning):
        seconds = {BFLOAT16: 3, ONEDNN: 2, FLOAT32: 5}[tuning.precision] + 4 * tuning.by_length
        return types.SimpleNamespace(estimate=lambda to_beat: seconds + tuning.compiled)

    choices = {"precision": [BFLOAT16, ONEDNN, FLOAT32], "by_length": [True, False]}
    best, tried = fastest(make, choices | {"compiled": [False, True]})
    assert best == Tuning(ONEDNN) and tried[str(best)] == 2
    assert list(tried.values()) == [7, 6, 9, 2, 3]


@pytest.mark.parametrize("work", ["epoch", "predict"])
def test_batches_that_are_grouped_by_length_hold_each_example_once(work):
    lengths = np.arange(23) * 7 % 23
    batches = Tuning(by_length=True).batches(lengths, 5, work)
    assert [*map(len, batches)] == [5, 5, 5, 5, 3]
    assert lengths[np.concatenate(batches)].tolist() == [*range(23)]
