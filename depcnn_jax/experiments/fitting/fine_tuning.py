"""What a pretrained transformer changes in training: the first weights, a head and a rate."""

import logging
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.optimize
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.inference.building import init_params
from depcnn_jax.inference.networks import Networks
from depcnn_jax.inputs.labels import class_ids
from depcnn_jax.inputs.preprocessor import Preprocessor
from depcnn_jax.models.layers import Head
from depcnn_jax.models.network import Network, Params
from depcnn_jax.settings import POOLED, RunSettings
from depcnn_jax.tasks.matching import MatchTask
from depcnn_jax.tasks.softmax import SoftmaxTask
from depcnn_jax.training import lazy_rows
from depcnn_jax.training.objective import Objective, TrainingSet
from depcnn_jax.transformer.dataset import PieceDataset
from depcnn_jax.transformer.network import TRANSFORMER, PooledNetwork, of_windows
from depcnn_jax.trees.tree import Tree

log = logging.getLogger(__name__)

_RATE_AT_384 = 1e-4
_PROBED_EXAMPLES = 2048
_PROBE_PENALTY = 0.1  # On the weights of unit vectors. scikit-learn's C is its inverse.


def part_rates(preprocessor: Preprocessor) -> dict[str, float]:
    """Returns a tuned transformer's peak learning rate. By default it falls with the width."""
    options = preprocessor.transformer
    if not (preprocessor.pretrained and options.tune):
        return {}
    by_width = _RATE_AT_384 * (384 / preprocessor.pretrained.architecture.dim) ** 2
    return {TRANSFORMER: options.learning_rate or by_width}


def is_large(settings: RunSettings) -> bool:
    """Tells whether a transformer is part of the network, which then trains on its own."""
    options = settings.transformer
    return options.tune or options.joint or settings.model.encoder == POOLED


def learns_class_names(network: Network) -> bool:
    """Tells whether the network knows what a class's name means, and so gains from it as a row.

    A name marks no span, so it is no example for a model of spans.
    """
    return isinstance(network, PooledNetwork) and not network.marked_spans


def transformer_of(params: Params) -> Params:
    return {TRANSFORMER: params[TRANSFORMER]} if TRANSFORMER in params else {}


def frozen_weights(preprocessor: Preprocessor, trained: Params | None = None) -> Params:
    """Returns a transformer's weights, the `trained` or the pretrained ones, unless it is tuned."""
    if not preprocessor.pretrained or preprocessor.transformer.tune:
        return {}
    return transformer_of(trained or {TRANSFORMER: preprocessor.pretrained.read_weights()[0]})


def initial_params(network: Network, train: Part, data: TrainingSet, seed: int) -> Params:
    """Draws a network's parameters, but for those of any pretrained transformer.

    A linear head on one is fitted first, since the gradients of a random head would distort the
    pretrained features (Kumar et al. 2022).
    """
    preprocessor, key = train.texts.preprocessor, jax.random.key(seed)
    if not preprocessor.pretrained:
        # The table of words starts as zeros, so one program serves every vocabulary.
        params = init_params(network.with_words(1), preprocessor, key)
        return lazy_rows.resized(params, network.embedding.words)
    weights, classifier = preprocessor.pretrained.read_weights()
    params = init_params(network, preprocessor, key, {TRANSFORMER: weights})
    is_linear = type(network.head) is Head and not network.head.hidden
    if not (is_linear and isinstance(network, PooledNetwork)):
        return params

    labels = preprocessor.pretrained.architecture.labels
    reads_one_sequence = preprocessor.texts == 1 or preprocessor.transformer.joint
    if reads_one_sequence and (outputs := _outputs_of(labels, data.task)) is not None:
        log.info("Keeping the transformer's own head")
        kernel, bias = classifier["kernel"] @ outputs, classifier["bias"] @ outputs
        features = len(params["head"]["output"]["kernel"]) - len(kernel)
        output = {"kernel": np.pad(kernel, ((0, features), (0, 0))), "bias": bias}
        return params | {"head": {"output": output}}
    return params | {"head": _linear_probe(network, params, train, data, seed)}


def _outputs_of(
    labels: Sequence[str], task: Objective
) -> Float[np.ndarray, "labels outputs"] | None:
    """Maps a pretrained classifier's logits to the task's, if they mean the same."""
    if len(labels) == 1 and isinstance(task, MatchTask):  # A cross-encoder gives the log-odds.
        return np.array([[-0.5, 0.5]], np.float32)
    if not isinstance(task, SoftmaxTask):
        return None
    places = class_ids(labels, task.classes)
    is_same = sorted(places) == list(range(task.outputs))
    return np.eye(task.outputs, dtype=np.float32)[places] if is_same else None


def _linear_probe(
    network: PooledNetwork, params: Params, train: Part, data: TrainingSet, seed: int
) -> Params:
    """Fits the head to the task's loss on some examples, with the transformer as it is."""
    log.info("Fitting a head to the pretrained transformer")
    rows = np.sort(np.random.default_rng(seed).permutation(len(data.targets))[:_PROBED_EXAMPLES])
    preprocessor, owners = train.texts.preprocessor, np.arange(len(rows))
    dataset = preprocessor.encode([train.texts.trees[row] for row in rows])
    features = dataset.features
    assert isinstance(dataset, PieceDataset)
    if (sequences := dataset.sequences).least_window:  # The head reads each window.
        owners = owners.repeat(np.diff(sequences.example_bounds))
        wordless = preprocessor.encode([[Tree((), ())] * preprocessor.texts] * len(owners))
        dataset = PieceDataset(wordless.corpora, wordless.features, sequences.by_window())
    networks = Networks(network=network.without_dropout(), members=[params])
    [texts] = networks.encoded(dataset)
    weights = np.asarray(data.weights)[rows]
    targets = jnp.asarray(data.targets[rows])
    start, unravel = ravel_pytree(optax.tree.zeros_like(params["head"]))

    @jax.jit
    @jax.value_and_grad
    def objective(flat: Array, texts: Sequence[Array]) -> Array:
        head = unravel(flat)
        logits: Any = network.head.apply({"params": head}, texts, features[owners])
        if len(owners) > len(rows):
            logits = of_windows(logits, jnp.asarray(owners), len(rows), network.windows)
        matrices = [array for array in jax.tree.leaves(head) if array.ndim > 1]
        penalty = _PROBE_PENALTY * texts[0].shape[1] * optax.tree.norm(matrices, squared=True) / 2
        return (data.task.loss(logits, targets) @ weights + penalty) / len(rows)

    def on_host(flat: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(flat.astype(np.float32), list(texts))
        return float(value), np.asarray(gradient, float)

    options = {"maxiter": 100}
    best = scipy.optimize.minimize(on_host, start, jac=True, method="L-BFGS-B", options=options).x
    return unravel(best.astype(np.float32))
