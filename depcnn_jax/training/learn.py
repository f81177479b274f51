"""From encoded parts to a calibrated model."""

import dataclasses

import jax
from ml_collections import ConfigDict

from depcnn_jax.data.dataset import Encoding
from depcnn_jax.evaluation.calibration import fit_temperature
from depcnn_jax.inference import forward
from depcnn_jax.inference.model import Model
from depcnn_jax.models.network import Network, Params
from depcnn_jax.training.inputs import Inputs, Part
from depcnn_jax.training.loop import Diverged, Fit, Journal, Problem, fit
from depcnn_jax.training.step import Settings


def learn(
    config: ConfigDict,
    inputs: Inputs,
    encoding: Encoding,
    train: Part,
    dev: Part,
    journal: Journal,
) -> tuple[Model, Fit]:
    """Trains, and chooses the epoch, the temperature and any threshold on dev.

    If training diverges, the error holds the `model` of the best epoch before that.
    """
    classes, sides = inputs.classes, (config.data.negative, config.data.positive)
    model, dev_labels = Model(classes, inputs.parser, encoding, {}, *sides), dev.label_ids(classes)

    def score(network: Network, params: Params) -> dict[str, float]:
        logits, scorer = forward.logits(network, params, dev.dataset), model.scorer()
        scorer.add(dev.examples, forward.softmax(logits / fit_temperature(logits, dev_labels)))
        return scorer.scores()

    def calibrated(best: Fit) -> Model:
        # The temperature goes into the output layer, so every use of the model is calibrated.
        logits = forward.logits(model.network, best.params, dev.dataset)
        temperature, head = fit_temperature(logits, dev_labels), best.params["head"]
        output = jax.tree.map(lambda weights: weights / temperature, head["output"])
        params = {**best.params, "head": {**head, "output": output}}
        return dataclasses.replace(model, params=params, threshold=best.dev.get("threshold"))

    problem = Problem(encoding, train.dataset, train.label_ids(classes), score)
    try:
        best = fit(model.network, problem, Settings(**config.train), config.seed, journal)
    except Diverged as error:
        if error.best:
            error.model = calibrated(error.best)
        raise
    return calibrated(best), best
