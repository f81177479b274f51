"""From the training and dev parts to a calibrated network or baseline."""

import dataclasses
import logging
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
from depcnn_jax.storage import digest
from depcnn_jax.training.inputs import Encoded, Inputs, Part
from depcnn_jax.training.loop import Diverged, Fit, Journal, Problem, fit
from depcnn_jax.training.step import Settings

log = logging.getLogger(__name__)


def learn(
    config: ConfigDict,
    inputs: Inputs,
    encoding: Encoding,
    train: Encoded,
    dev: Encoded,
    journals: Sequence[Journal],
) -> tuple[Model, dict[str, float], list[Fit]]:
    """Trains a member for each journal, and chooses its epoch on dev.

    Returns the calibrated model, its dev scores, and the members' fits.
    If training diverges, the error holds the `model` of the best epochs before that.
    """
    blank = Model(inputs.labels, inputs.parser, encoding, [])

    def score(network: Network, params: Params) -> dict[str, float]:
        return _temper(network, [params], inputs.labels, dev)[1]

    problem = Problem(encoding, train.dataset, train.label_ids(inputs.classes), score)
    settings, fits = Settings(**config.train), list[Fit]()
    try:
        for number, journal in enumerate(journals):
            if len(journals) > 1:
                log.info("Member %d, of 0 to %d", number, len(journals) - 1)
            seed = member_seed(config.seed, number)
            fits.append(fit(blank.network, problem, settings, seed, journal))
    except Diverged as error:
        if kept := [*fits, *filter(None, [error.best])]:
            error.model, _ = calibrated(blank, kept, dev)
        raise
    return *calibrated(blank, fits, dev), fits


def member_seed(seed: int, number: int) -> int:
    """The first member is the single model, and ensembles of different seeds share none."""
    return int(digest([seed, number])[:8], 16) if number else seed


def calibrated(model: Model, fits: Sequence[Fit], dev: Encoded) -> tuple[Model, dict[str, float]]:
    """Returns the model with these members, and with dev's temperature, threshold and scores."""
    labels = dataclasses.replace(model.labels, threshold=None)
    temperature, scores = _temper(model.network, [one.params for one in fits], labels, dev)

    def tempered(params: Params) -> Params:
        # The temperature goes into the output layer, so every use of the model is calibrated.
        output = jax.tree.map(lambda weights: weights / temperature, params["head"]["output"])
        return {**params, "head": {**params["head"], "output": output}}

    labels = dataclasses.replace(labels, threshold=scores.get("threshold"))
    members = [tempered(one.params) for one in fits]
    return dataclasses.replace(model, labels=labels, members=members), scores


def _temper(
    network: Network, members: Sequence[Params], labels: Labels, dev: Encoded
) -> tuple[float, dict[str, float]]:
    """Returns the best temperature on dev, and dev's scores at it."""
    logits = forward.logits(network, members, dev.dataset)
    temperature = fit_temperature(logits, dev.label_ids(labels.classes))
    return temperature, labels.scores(dev.examples, forward.softmax(logits / temperature))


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
