"""A saved model continued as a blend: its own components, and corrections to their logits."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from depcnn_jax.experiments.fitting.blend import (
    fit_blend_networks,
    in_half_precision,
    of_known_labels,
)
from depcnn_jax.experiments.fitting.fitted import Fitted, scaled
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.experiments.fitting.warm_start.correcting import corrector
from depcnn_jax.experiments.fitting.warm_start.corrections import widened
from depcnn_jax.experiments.fitting.warm_start.transfer import transferred
from depcnn_jax.experiments.fitting.weighting import fit_weights, temperature_of
from depcnn_jax.inference.component import Component
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.networks import Networks
from depcnn_jax.settings import NETWORK
from depcnn_jax.training.progress import Checkpointer

log = logging.getLogger(__name__)


def continue_blend(
    earlier: Model,
    thin: Sequence[str],
    inputs: Inputs,
    train: Part,
    dev: Part,
    checkpointers: Sequence[Checkpointer],
) -> Fitted:
    """Adds corrections to a saved model's logits. Where it may, it first tunes a blend's network.

    Where no network is tuned, the model need not be a blend.
    """
    blank, trained = (
        inputs.blank_model(train),
        fit_blend_networks(inputs, train, dev, checkpointers),
    )
    task, tuned = blank.fitted_task, trained.model.networks
    kept: list[Component] = [widened(part, task.outputs, train.texts) for part in earlier.linear]
    if tuned:
        kept = scaled(kept, 2)  # Beside the network, they gave about half of the logits.
    elif earlier.networks:
        kept.insert(0, _carried_over(earlier.networks, blank))

    log.info("Fitting linear corrections")
    corrected = corrector(blank.replace(components=kept), earlier, train.texts, thin)
    model = corrected(train)
    total = model.logits(dev.texts)
    if dev.examples and inputs.learns_dev:
        model = corrected(train.joined(dev))

    if tuned and earlier.networks:
        dev_logits = {"linear": total, NETWORK: trained.dev_logits}
        tempered = {name: np.nan_to_num(v) / temperature_of(task) for name, v in dev_logits.items()}
        prior = {"linear": 0.5, NETWORK: earlier.networks.weight}
        weights, _ = fit_weights(task, *of_known_labels(task, dev, tempered), prior)
        total = np.sum([weights[name] * dev_logits[name] for name in dev_logits], 0)
        linear = scaled(model.components, weights["linear"])
        model = model.replace(components=[tuned.with_weight(weights[NETWORK]), *linear])

    if dev.examples:
        model = model.replace(fitted_task=task.choose_thresholds(dev.examples, total))
    weights = {component.name: component.weight for component in model.components}
    return Fitted(model, total, trained.choices | {"shares": weights}, trained.trainings)


def _carried_over(networks: Networks, blank: Model) -> Networks:
    """Returns an earlier model's networks, enlarged for the new words and classes."""
    resized = Networks.of(blank.fitted_task, blank.preprocessor, [])
    members = [
        in_half_precision(transferred(params, resized.network, blank.preprocessor, keeps_head=True))
        for params in networks.members
    ]
    return dataclasses.replace(resized, members=members, weight=networks.weight)
