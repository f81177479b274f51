"""From the training and dev parts to a calibrated model: networks, a linear model, or both."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from depcnn_jax.experiments.fitting.balancing import favouring_rare_classes
from depcnn_jax.experiments.fitting.baseline import fit_svm_chars
from depcnn_jax.experiments.fitting.fitted import Fitted, calibrated
from depcnn_jax.experiments.fitting.inputs import Inputs, Part
from depcnn_jax.experiments.fitting.joins import with_joined_rows
from depcnn_jax.experiments.fitting.networks import fit_networks, refit_networks
from depcnn_jax.inference.familiarity import Familiarity
from depcnn_jax.inference.linear.model import LinearModel
from depcnn_jax.inputs.labels import SETS
from depcnn_jax.settings import BLEND, NETWORK, SVM_CHARS
from depcnn_jax.support.forks import refuse_forked_process
from depcnn_jax.support.programs import release_programs
from depcnn_jax.support.progress import progress
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.training.progress import Checkpointer

log = logging.getLogger(__name__)

_ENOUGH_TO_CALIBRATE = 200  # With fewer dev rows, a warm start keeps its calibration.
_MOST_NAMED = 5


def fit_model(
    inputs: Inputs, train: Part, dev: Part, checkpointers: Sequence[Checkpointer] = ()
) -> Fitted:
    """Runs the learner that the settings name, and notes what the model is familiar with.

    Args:
        dev: May be empty.
        checkpointers: One for each member of the ensemble, or none to keep no checkpoints.
    """
    refuse_forked_process()
    release_programs()
    learner, continued = inputs.settings.learner, inputs.continued_model
    validation_set = (
        dev if dev.examples else train
    )  # Some rows must choose the epoch or the setting.
    if thin := inputs.thin_classes:
        log.info(
            "The rows have few or none of %s, so any network stays as it is, and only corrections "
            "are fitted",
            ", ".join(thin[:_MOST_NAMED]) + (", ..." if len(thin) > _MOST_NAMED else ""),
        )
        learner = BLEND
    if learner == NETWORK:
        fitted = fit_networks(inputs, train, validation_set, checkpointers)
        if inputs.refits_networks and dev.examples:
            fitted = refit_networks(inputs, fitted, train, dev, checkpointers)
    elif learner == BLEND:
        from depcnn_jax.experiments.fitting import blend  # scikit-learn takes a second to import.

        fit = blend.continue_blend if continued else blend.fit_blend
        fitted = fit(inputs, train, dev, checkpointers)
    elif learner == SVM_CHARS:
        fitted = fit_svm_chars(inputs.blank_model(train), train, dev, inputs.learns_dev)
    else:
        fitted = fit_baseline(learner, inputs, train, validation_set)

    if inputs.settings.train.class_weights and not continued:
        fitted = favouring_rare_classes(fitted, train, dev)

    # A dev part that is small, or lacks some classes, would set the scale for the wrong texts.
    is_small = continued and continued.familiarity and len(dev.examples) < _ENOUGH_TO_CALIBRATE
    if thin or is_small:
        fitted = _with_earlier_calibration(fitted, inputs, train, dev)
    elif dev.examples:  # Beside rows that were learnt, every new one would be strange.
        earlier, task = continued.familiarity if continued else None, fitted.model.fitted_task
        familiarity = Familiarity.fit(task, train.texts, dev.texts, fitted.dev_logits, earlier)
        fitted = fitted._replace(model=fitted.model.replace(familiarity=familiarity))

    # Rows that were held out as dev chose the epoch and the calibration, and may be learnt too.
    seen = train.examples if inputs.given.dev else [*train.examples, *dev.examples]
    return fitted._replace(model=fitted.model.replace(learnt=inputs.inherited_rows.extended(seen)))


def fit_baseline(name: str, inputs: Inputs, train: Part, dev: Part) -> Fitted:
    """Fits a linear baseline with each value of its setting, and keeps the best on dev."""
    from depcnn_jax.inference.linear.baselines.catalog import (
        baseline_named,  # These import scikit-learn.
    )
    from depcnn_jax.inference.linear.classifiers import Rows

    blank = inputs.blank_model(train)
    task, baseline = blank.fitted_task, baseline_named(name, blank.fitted_task.is_for_pairs())

    features = baseline.features(train.texts, task.outputs, inputs.settings.seed)
    targets = task.targets(train.examples)
    weights = task.weights(targets) * train.sample_weights
    rows = Rows(features(train.texts), targets, weights, task.outputs, task.label_kind)
    fit = baseline.classifier(with_joined_rows(task, rows))
    dev_rows = features(dev.texts)

    def tried(value: float) -> tuple[float, float, LinearModel]:
        coefficients = fit(value)
        logits = coefficients.logits(dev_rows)
        # A set's thresholds are part of the prediction, as no temperature or cut of a pair is.
        scorer = task.calibrate(dev.examples, logits) if task.label_kind == SETS else task
        advance(1)
        dev_score = float(np.mean(scorer.outcomes(dev.examples, logits)))
        return dev_score, value, LinearModel(features, coefficients, name=name)

    with progress(f"Fits of {name}", len(baseline.values)) as advance:
        _, best_value, linear = max(map(tried, baseline.values), key=lambda trial: trial[0])
    model, dev_logits = calibrated(blank.replace(components=[linear]), dev)
    return Fitted(model, dev_logits, {"setting": {baseline.setting: best_value}})


def _with_earlier_calibration(fitted: Fitted, inputs: Inputs, train: Part, dev: Part) -> Fitted:
    """Gives a continued model the temperature, thresholds and familiarity that it had."""
    model, earlier = fitted.model, inputs.continued_model
    assert earlier
    # A blend that kept only its network has its calibration in that network's weight.
    scale = earlier.networks.weight if earlier.networks and not model.linear else 1.0
    learnt = train.joined(dev) if inputs.learns_dev else train
    task = inputs.fit_task([*train.examples, *dev.examples])
    has_grown = task.outputs > earlier.fitted_task.outputs
    if isinstance(task, MultiLabel) and (has_grown or len(dev.examples) >= _ENOUGH_TO_CALIBRATE):
        # Dev still chooses for the old labels of which the rows have enough.
        is_covered = np.isin(task.classes, [*{*earlier.classes} - {*inputs.thin_classes}])
        chosen = model.require(MultiLabel, "continuing").thresholds
        task = task.replace(thresholds=np.where(is_covered, chosen, task.thresholds))
    familiarity = earlier.familiarity and earlier.familiarity.extended(learnt.texts)
    if familiarity and has_grown:
        counts = np.append(familiarity.earlier_classes, earlier.fitted_task.outputs)
        familiarity = dataclasses.replace(familiarity, earlier_classes=counts)
    model = model.replace(
        fitted_task=task,
        components=[part.with_weight(scale * part.weight) for part in model.components],
        familiarity=familiarity,
    )
    return fitted._replace(model=model, dev_logits=scale * fitted.dev_logits)
