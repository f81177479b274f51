"""The learner `blend`: a weighted sum of networks and linear models, new or continued."""

import dataclasses
import logging
from collections.abc import Sequence

import jax
import numpy as np

from depcnn_jax.experiments.fitting.correcting import corrector, temperature_of
from depcnn_jax.experiments.fitting.fitted import Fitted
from depcnn_jax.experiments.fitting.inputs import Inputs, Part
from depcnn_jax.experiments.fitting.linear_components import fit_linear_components, has_known_label
from depcnn_jax.experiments.fitting.networks import (
    MIN_DEV_IN_A_BLEND,
    fit_networks,
    trains_a_network,
)
from depcnn_jax.experiments.fitting.transfer import transferred
from depcnn_jax.experiments.fitting.weighting import choose_components, fit_weights
from depcnn_jax.inference.building import init_params
from depcnn_jax.inference.component import Component
from depcnn_jax.inference.linear.corrections import widened
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.networks import Networks
from depcnn_jax.models.network import Params, merge_params
from depcnn_jax.settings import NETWORK
from depcnn_jax.training.lazy_rows import has_word_table, word_table
from depcnn_jax.training.progress import Checkpointer
from depcnn_jax.transformer.network import TRANSFORMER
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)


def fit_blend(
    inputs: Inputs,
    train: Part,
    dev: Part,
    checkpointers: Sequence[Checkpointer],
    with_network: bool = True,
) -> Fitted:
    """Adds up a network, an SVM on n-grams and a model of the mean vector, as dev chooses."""
    blank = inputs.blank_model(train)
    task = blank.fitted_task
    if inputs.base_model and not trains_a_network(inputs, dev):
        raise UserError(
            f"a blend trains no network with under {MIN_DEV_IN_A_BLEND} dev rows, so "
            "init_from would do nothing; name the recipe best, or add rows"
        )

    log.info("Fitting the linear components")
    # A dev file of the user's stays unseen. Rows that were only held out are not wasted.
    fits = fit_linear_components(task, train, dev, refit=inputs.learns_dev)
    components: list[Component] = [fit.model for fit in fits]
    dev_logits = {fit.model.name: fit.dev_logits for fit in fits}
    weights = {component.name: component.weight for component in components}

    trained = Fitted(blank, np.zeros(0), {"epoch": 0})
    if with_network and trains_a_network(inputs, dev):
        trained = fit_networks(inputs, train, dev, checkpointers)
        components.insert(0, _in_half_precision(trained.model))
        dev_logits[NETWORK] = np.nan_to_num(trained.dev_logits)
        weights[NETWORK] = 1 / temperature_of(trained.model.fitted_task)
        is_known = has_known_label(task, targets := task.targets(dev.examples))
        known_logits = {name: logits[is_known] for name, logits in dev_logits.items()}
        weights = choose_components(task, known_logits, targets[is_known], weights)
    weights = {name: weight for name, weight in weights.items() if weight > 0} or {"ngrams": 0.0}
    log.info("The model adds up %s", ", ".join(f"{w:.2f} x {name}" for name, w in weights.items()))

    total = np.sum([weight * dev_logits[name] for name, weight in weights.items()], 0)
    model = blank.replace(
        fitted_task=task.choose_thresholds(dev.examples, total) if dev.examples else task,
        components=[c.with_weight(weights[c.name]) for c in components if c.name in weights],
    )
    setting = {key: value for fit in fits for key, value in fit.setting.items()}
    choices = trained.choices | {"setting": setting, "shares": weights}
    return Fitted(model, total, choices, trained.trainings)


def continue_blend(
    inputs: Inputs, train: Part, dev: Part, checkpointers: Sequence[Checkpointer]
) -> Fitted:
    """Adds corrections to a saved model's logits. Where it may, it first tunes a blend's network.

    Where no network is tuned, the model need not be a blend.
    """
    blank, earlier = inputs.blank_model(train), inputs.continued_model
    assert earlier
    task, trained = blank.fitted_task, Fitted(blank, np.zeros(0), {"epoch": 0})
    kept: list[Component] = [widened(part, task.outputs, train.texts) for part in earlier.linear]
    if trains_a_network(inputs, dev):
        trained = fit_networks(inputs, train, dev, checkpointers)
        kept = _scaled(kept, 2)  # Beside the network, they gave about half of the logits.
    elif earlier.networks:
        kept.insert(0, _carried_over(earlier.networks, blank))

    log.info("Fitting linear corrections")
    corrected = corrector(blank.replace(components=kept), earlier, train.texts, inputs.thin_classes)
    model = corrected(train)
    total = model.logits(dev.texts)
    if dev.examples and inputs.learns_dev:
        model = corrected(train.joined(dev))

    if trained.trainings and earlier.networks:
        is_known = has_known_label(task, targets := task.targets(dev.examples))
        dev_logits = {"linear": total, NETWORK: trained.dev_logits}
        known_logits = {
            name: np.nan_to_num(logits[is_known]) / temperature_of(task)
            for name, logits in dev_logits.items()
        }
        prior = {"linear": 0.5, NETWORK: earlier.networks.weight}
        weights, _ = fit_weights(task, known_logits, targets[is_known], prior)
        total = np.sum([weights[name] * dev_logits[name] for name in dev_logits], 0)
        networks = _in_half_precision(trained.model).with_weight(weights[NETWORK])
        model = model.replace(components=[networks, *_scaled(model.components, weights["linear"])])

    if dev.examples:
        model = model.replace(fitted_task=task.choose_thresholds(dev.examples, total))
    weights = {component.name: component.weight for component in model.components}
    return Fitted(model, total, trained.choices | {"shares": weights}, trained.trainings)


def _carried_over(networks: Networks, blank: Model) -> Networks:
    """Returns an earlier model's networks, with room for the new words and classes."""
    resized = Networks.of(blank.fitted_task, blank.preprocessor, [])
    given = {part: params for part, params in networks.members[0].items() if part == TRANSFORMER}
    fresh = init_params(resized.network, blank.preprocessor, jax.random.key(0), given)
    members = [_halved(transferred(fresh, params, keeps_head=True)) for params in networks.members]
    return dataclasses.replace(resized, members=members, weight=networks.weight)


def _in_half_precision(model: Model) -> Networks:
    assert model.networks
    return dataclasses.replace(model.networks, members=list(map(_halved, model.networks.members)))


def _halved(params: Params) -> Params:
    """Rounds the trained word vectors to float16, since they are most of a saved network."""
    if not has_word_table(params):
        return params
    return merge_params(params, {"embedding": {"offsets": word_table(params).astype(np.float16)}})


def _scaled(components: Sequence[Component], factor: float) -> list[Component]:
    return [component.with_weight(factor * component.weight) for component in components]
