"""Fits a saved model to new rows by linear corrections, while it holds to what it knew."""

import itertools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.experiments.fitting.warm_start.corrections import (
    Loss,
    fit_corrections,
    fit_exceptions,
    with_corrections,
)
from depcnn_jax.experiments.fitting.warm_start.coverage import FEWEST, of_thin_classes
from depcnn_jax.experiments.fitting.warm_start.stand_ins import stand_ins
from depcnn_jax.experiments.fitting.weighting import temperature_of
from depcnn_jax.inference.linear.classifiers import NEVER
from depcnn_jax.inference.linear.model import LinearModel
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.readings import Readings
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.labels import NUMBERS
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.tasks.base import Logits
from depcnn_jax.tasks.multilabel import MultiLabel

log = logging.getLogger(__name__)

_LIGHTLY = 0.5  # Of the new rows' weight. Stand-ins are vaguer than texts, and claim more ground.
_FIRMLY = 5.0  # Of all rows' weight. A correction can slip between stand-ins, which are few.
_MOST_EXCEPTIONS = 100


def corrector(
    model: Model, earlier: Model, train: Texts, thin: Sequence[str]
) -> Callable[[Part], Model]:
    """Returns a function that corrects the model for some rows.

    Beside the rows it learns stand-ins for the earlier model's texts, whose targets are the model's
    own outputs. For the `thin` classes they take the place of all the rows that were learnt. They
    hold the rest only lightly, since a new class must take some ground.
    """
    task, temperature = model.fitted_task, temperature_of(model.fitted_task)
    is_new = np.arange(task.outputs) >= earlier.fitted_task.outputs
    others = Texts(stand_ins(earlier, train.trees), model.preprocessor)
    their_logits = model.logits(others).astype(float) / temperature
    known = np.where(is_new, NEVER, their_logits)
    learnt = min(len(earlier.learnt.hashes) or np.inf, len(others))
    is_held = of_thin_classes(task, thin, known) & ~is_new if thin else np.zeros(known.shape, bool)

    def corrected(given: Part) -> Model:
        excerpts = _misleading_excerpts(model, given)
        rows = given.joined(excerpts)
        offsets = np.nan_to_num(model.logits(rows.texts)) / temperature
        targets: Any = task.targets(rows.examples)
        weights = task.weights(targets) * rows.sample_weights
        any_targets: Any = np.nan_to_num(targets[np.zeros(len(others), int)])
        if rows.examples[0].observed_labels and (targets[:, is_new] != 1).all(1).sum() >= FEWEST:
            any_targets[:, is_new] = np.nan  # A sheet's new column may hold for old texts too.

        def mean_loss(logits: Any) -> jax.Array:
            return task.loss(logits, any_targets).sum() / max(len(others), 1)

        def divergence(start: Logits, changes: jax.Array) -> jax.Array:
            """Less its tangent at `known`, a loss is least there, whatever its targets."""
            return mean_loss(start + changes) - (jax.grad(mean_loss)(known) * changes).sum()

        def total_loss(changes: jax.Array) -> jax.Array:
            ours, theirs = changes[: len(targets)], changes[len(targets) :]
            return (
                task.loss(offsets + ours, targets) @ weights
                + _FIRMLY * (learnt + weights.sum()) * divergence(known, theirs * is_held)
                + _LIGHTLY * weights.sum() * divergence(their_logits, theirs)
            )

        loss = _on_host(total_loss)
        corrections = fit_corrections(given.texts, excerpts.texts, others, loss, is_new)
        result = _with_exceptions(_added(model, corrections), rows)
        _log_errors(result, given)
        return result

    return corrected


def _misleading_excerpts(model: Model, rows: Part) -> Part:
    """Finds the excerpts that give a row a wrong label, which correcting the whole leaves.

    An excerpt lacks what its row lacks. Which of the row's own labels it has is not known.
    """
    task = model.fitted_task
    readings = Readings.of(task, rows.texts)
    if not (isinstance(task, MultiLabel) and readings.has_excerpts):
        return Part([], Texts([], model.preprocessor))
    owners = np.repeat(np.arange(len(rows.examples)), np.diff(readings.bounds))
    is_lacking = (task.targets(rows.examples) == 0)[owners]
    is_wrong = is_lacking & (task.probabilities(model.logits(readings.texts)) >= task.thresholds)
    is_wrong[readings.bounds[:-1]] = False  # These are the rows themselves.
    places = np.flatnonzero(is_wrong.any(1)).tolist()
    excerpts = [
        Example(
            tuple(readings.texts.trees[place]),
            [],
            weight=rows.examples[owners[place]].weight,
            observed_labels=tuple(itertools.compress(task.classes, is_lacking[place])),
        )
        for place in places
    ]
    trees = [readings.texts.trees[place] for place in places]
    return Part(excerpts, Texts(trees, model.preprocessor))


def _with_exceptions(model: Model, rows: Part) -> Model:
    """Learns by heart the worst rows that are still wrong, so that a correction takes effect."""
    task, logits = model.fitted_task, np.nan_to_num(model.logits(rows.texts))
    if not (wrong := task.errors(rows.examples, logits)[:_MOST_EXCEPTIONS].tolist()):
        return model
    offsets, targets = logits / temperature_of(task), jnp.asarray(task.targets(rows.examples))
    loss = _on_host(lambda changes: task.loss(offsets + changes, targets) @ rows.sample_weights)
    return _added(model, fit_exceptions(rows.texts, wrong, loss, task.outputs))


def _log_errors(model: Model, rows: Part) -> None:
    if (task := model.fitted_task).label_kind == NUMBERS:  # No number is just right.
        return
    readings = Readings.of(task, rows.texts)
    logits = np.nan_to_num(readings.by_example(model.logits(readings.texts)))
    wrong = len(task.errors(rows.examples, logits))
    log.info("After the corrections, %d of %d new rows are still wrong", wrong, len(rows.examples))


def _added(model: Model, corrections: Sequence[LinearModel]) -> Model:
    scaled = [each.with_weight(temperature_of(model.fitted_task)) for each in corrections]
    linear = with_corrections(model.linear, scaled, model.preprocessor.texts)
    return model.replace(components=[*filter(None, [model.networks]), *linear])


def _on_host(total_loss: Callable[[jax.Array], jax.Array]) -> Loss:
    compiled = jax.jit(jax.value_and_grad(total_loss))

    def loss(changes: Logits) -> tuple[float, Logits]:
        with jax.enable_x64():  # The optimiser compares losses more finely than float32 can.
            total, slopes = compiled(changes.astype(float))
        return float(total), np.asarray(slopes, np.float32)

    return loss
