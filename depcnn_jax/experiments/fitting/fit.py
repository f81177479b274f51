"""From the training and dev parts to a calibrated model: networks, a linear model, or both."""

from collections.abc import Sequence

import numpy as np

from depcnn_jax.experiments.fitting.baseline import fit_svm_chars
from depcnn_jax.experiments.fitting.fitted import Fitted, calibrated
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.joins import with_joined_rows
from depcnn_jax.experiments.fitting.networks import fit_networks, refit_networks
from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.experiments.fitting.pool_terms import bounded_features
from depcnn_jax.inference.linear.model import LinearModel
from depcnn_jax.inputs.labels import SETS
from depcnn_jax.settings import BLEND, NETWORK, SVM_CHARS
from depcnn_jax.support.forks import refuse_forked_process
from depcnn_jax.support.programs import release_programs
from depcnn_jax.support.progress import progress
from depcnn_jax.training.progress import Checkpointer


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
    learner, start = inputs.learner, inputs.start
    validation_set = dev if dev.examples else train  # Some rows must choose the epoch or setting.
    if learner == NETWORK:
        fitted = fit_networks(inputs, train, validation_set, checkpointers)
        if inputs.refits_networks and dev.examples:
            fitted = refit_networks(inputs, fitted, train, dev, checkpointers)
    elif learner == BLEND:
        fitted = start.fit_blend(inputs, train, dev, checkpointers)
    elif learner == SVM_CHARS:
        fitted = fit_svm_chars(inputs.blank_model(train), train, dev, inputs.learns_dev)
    else:
        fitted = fit_baseline(learner, inputs, train, validation_set)
    fitted = start.finished(fitted, inputs, train, dev)

    train = train.labelled  # A teacher's rows may still be labelled, and scored.
    # Rows that were held out as dev chose the epoch and the calibration, and may be learnt too.
    seen = train.examples if inputs.given.dev else [*train.examples, *dev.examples]
    source = start.model.teacher_source if start.model else ""
    model = fitted.model.replace(learnt=start.learnt.extended(seen), teacher_source=source)
    return fitted._replace(model=model)


def fit_baseline(name: str, inputs: Inputs, train: Part, dev: Part) -> Fitted:
    """Fits a linear baseline with each value of its setting, and keeps the best on dev."""
    # These import scikit-learn.
    from depcnn_jax.inference.linear.baselines.catalog import baseline_named
    from depcnn_jax.inference.linear.classifiers import Rows

    blank = inputs.blank_model(train)
    task, baseline = blank.fitted_task, baseline_named(name, blank.fitted_task.is_for_pairs())

    seed = inputs.settings.seed
    features = bounded_features(lambda texts: baseline.features(texts, task.outputs, seed), train)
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
