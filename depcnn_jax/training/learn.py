"""From the training and dev parts to a calibrated network or baseline."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from ml_collections import ConfigDict

from depcnn_jax.data.dataset import Encoding
from depcnn_jax.evaluation.calibration import fit_temperature
from depcnn_jax.evaluation.metrics import Rows
from depcnn_jax.inference import forward
from depcnn_jax.inference.labels import Labels
from depcnn_jax.inference.model import Model
from depcnn_jax.models.network import Network, Params
from depcnn_jax.training.inputs import Encoded, Inputs, Part
from depcnn_jax.training.loop import Diverged, Fit, Journal, Problem, fit
from depcnn_jax.training.step import Settings


def learn(
    config: ConfigDict,
    inputs: Inputs,
    encoding: Encoding,
    train: Encoded,
    dev: Encoded,
    journal: Journal,
) -> tuple[Model, Fit]:
    """Trains, and chooses the epoch, the temperature and any threshold on dev.

    If training diverges, the error holds the `model` of the best epoch before that.
    """
    labels, classes = inputs.labels, inputs.classes
    model, dev_labels = Model(labels, inputs.parser, encoding, {}), dev.label_ids(classes)

    def score(network: Network, params: Params) -> dict[str, float]:
        logits = forward.logits(network, params, dev.dataset)
        rows = forward.softmax(logits / fit_temperature(logits, dev_labels))
        return labels.scores(dev.examples, rows)

    def calibrated(best: Fit) -> Model:
        # The temperature goes into the output layer, so every use of the model is calibrated.
        logits = forward.logits(model.network, best.params, dev.dataset)
        temperature, head = fit_temperature(logits, dev_labels), best.params["head"]
        output = jax.tree.map(lambda weights: weights / temperature, head["output"])
        params = {**best.params, "head": {**head, "output": output}}
        chosen = dataclasses.replace(labels, threshold=best.dev.get("threshold"))
        return dataclasses.replace(model, labels=chosen, params=params)

    problem = Problem(encoding, train.dataset, train.label_ids(classes), score)
    try:
        best = fit(model.network, problem, Settings(**config.train), config.seed, journal)
    except Diverged as error:
        if error.best:
            error.model = calibrated(error.best)
        raise
    return calibrated(best), best


def learn_baseline(
    name: str, config: ConfigDict, labels: Labels, parts: Sequence[Part]
) -> tuple[dict[str, float], list[Rows]]:
    """Returns the setting that dev chose, and the baseline's probabilities on dev and on test."""
    from depcnn_jax.baselines.linear import fit_baseline  # Takes a second to import.

    train, dev, test = parts
    fitted = fit_baseline(
        name,
        train.trees,
        train.label_ids(labels.classes),
        dev.trees,
        lambda logits: float(np.mean(labels.outcomes(dev.examples, forward.softmax(logits)))),
        len(labels.classes),
        config.train.class_weights,
        config.seed,
    )
    temperature = fit_temperature(fitted.dev_logits, dev.label_ids(labels.classes))
    found = (fitted.dev_logits, fitted.logits(test.trees))
    return fitted.setting, [forward.softmax(logits / temperature) for logits in found]
