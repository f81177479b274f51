"""The learner `blend`: a weighted sum of networks and linear models."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from depcnn_jax.experiments.fitting.fitted import Fitted
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.linear_components import fit_linear_components, has_known_label
from depcnn_jax.experiments.fitting.networks import (
    fit_networks,
    trains_a_network,
)
from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.experiments.fitting.weighting import (
    Targets,
    choose_components,
    temperature_of,
)
from depcnn_jax.inference.component import Component
from depcnn_jax.models.network import Params, merge_params
from depcnn_jax.settings import NETWORK
from depcnn_jax.support.background import in_background
from depcnn_jax.tasks.base import Logits, Task
from depcnn_jax.training.lazy_rows import has_word_table, word_table
from depcnn_jax.training.progress import Checkpointer

log = logging.getLogger(__name__)


def fit_blend(
    inputs: Inputs,
    train: Part,
    dev: Part,
    checkpointers: Sequence[Checkpointer],
    with_network: bool = True,
) -> Fitted:
    """Adds up a network, an SVM on n-grams and a model of the mean vector, as dev chooses."""
    task = inputs.fit_task(train.examples)

    log.info("Fitting the linear components")
    # A dev file of the user's stays unseen. Rows that were only held out are not wasted.
    with in_background(
        lambda: fit_linear_components(task, train, dev, inputs.learns_dev)
    ) as linear:
        trained = fit_blend_networks(inputs, train, dev, checkpointers, with_network)
        fits = linear()
    components: list[Component] = [fit.model for fit in fits]
    dev_logits = {fit.model.name: fit.dev_logits for fit in fits}
    weights = {component.name: component.weight for component in components}

    if trained.model.networks:
        components.insert(0, trained.model.networks)
        dev_logits[NETWORK] = np.nan_to_num(trained.dev_logits)
        weights[NETWORK] = 1 / temperature_of(trained.model.fitted_task)
        weights = choose_components(task, *of_known_labels(task, dev, dev_logits), weights)
    weights = {name: weight for name, weight in weights.items() if weight > 0} or {"ngrams": 0.0}
    log.info("The model adds up %s", ", ".join(f"{w:.2f} x {name}" for name, w in weights.items()))

    total = np.sum([weight * dev_logits[name] for name, weight in weights.items()], 0)
    model = trained.model.replace(
        fitted_task=task.choose_thresholds(dev.examples, total) if dev.examples else task,
        components=[c.with_weight(weights[c.name]) for c in components if c.name in weights],
    )
    setting = {key: value for fit in fits for key, value in fit.setting.items()}
    choices = trained.choices | {"setting": setting, "shares": weights}
    return Fitted(model, total, choices, trained.trainings)


def fit_blend_networks(
    inputs: Inputs,
    train: Part,
    dev: Part,
    checkpointers: Sequence[Checkpointer],
    is_wanted: bool = True,
) -> Fitted:
    """Trains a blend's networks. Where it has none to train, the model has no component."""
    if not (is_wanted and trains_a_network(inputs, dev)):
        return Fitted(inputs.blank_model(train), np.zeros(0), {"epoch": 0})
    trained = fit_networks(inputs, train, dev, checkpointers)
    networks = trained.model.networks
    assert networks
    networks = dataclasses.replace(networks, members=list(map(in_half_precision, networks.members)))
    return trained._replace(model=trained.model.replace(components=[networks]))


def of_known_labels(
    task: Task, dev: Part, logits: Mapping[str, Logits]
) -> tuple[dict[str, Logits], Targets]:
    """Returns the logits and targets of all dev rows but those of a class that training lacks."""
    is_known = has_known_label(task, targets := task.targets(dev.examples))
    return {name: each[is_known] for name, each in logits.items()}, targets[is_known]


def in_half_precision(params: Params) -> Params:
    """Rounds the trained word vectors to float16, since they are most of a saved network."""
    if not has_word_table(params):
        return params
    return merge_params(params, {"embedding": {"offsets": word_table(params).astype(np.float16)}})
