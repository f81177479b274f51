"""What `train.class_weights` does where weighting the rows would change few predictions.

An SVM can separate its rows whatever they weigh, and the weights of a blend's components and the
thresholds of sets are chosen on rows of the natural mix. So the decision itself is moved.
"""

import dataclasses

import numpy as np

from depcnn_jax.experiments.fitting.fitted import Fitted
from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.tasks.softmax import SoftmaxTask


def favouring_rare_classes(fitted: Fitted, train: Part, dev: Part) -> Fitted:
    """Makes a model decide as if its classes or labels were equally common."""
    task = fitted.model.fitted_task
    if isinstance(task, MultiLabel):
        lowered = _with_lower_thresholds(task, train.labelled)
        return fitted._replace(model=fitted.model.replace(fitted_task=lowered))
    if isinstance(task, SoftmaxTask) and any(part.weight for part in fitted.model.linear):
        return _with_equal_priors(fitted, task, train, dev)
    return fitted


def _with_lower_thresholds(task: MultiLabel, train: Part) -> MultiLabel:
    """Lowers the threshold of each label that is rarer than average to its base rate."""
    targets, thresholds = task.targets(train.examples), np.array(task.thresholds)
    rates = np.maximum(np.nansum(targets, 0), 1) / np.maximum(np.isfinite(targets).sum(0), 1)
    lowered = np.where(rates < rates.mean(), np.minimum(thresholds, rates), thresholds)
    return task.replace(thresholds=lowered)


def _with_equal_priors(fitted: Fitted, task: SoftmaxTask, train: Part, dev: Part) -> Fitted:
    """Divides each class's probability by its prior, through a linear component's bias."""
    weights = None if train.has_taught_rows else train.sample_weights  # Those follow the teacher.
    counts = np.bincount(task.targets(train.labelled.examples), weights, task.outputs)
    priors = np.maximum(counts, 1) / counts.sum()
    if dev.examples:  # The weighted rows may have raised a rare class's probability already.
        priors = np.maximum(priors, np.nanmean(task.probabilities(fitted.dev_logits), 0))
    shift = (-task.temperature * np.log(priors / priors.max())).astype(np.float32)

    model = fitted.model
    linear = max(model.linear, key=lambda part: part.weight)
    bias = linear.coefficients.bias + shift / np.float32(linear.weight)
    shifted = dataclasses.replace(
        linear, coefficients=dataclasses.replace(linear.coefficients, bias=bias)
    )
    model = model.replace(components=[shifted if c is linear else c for c in model.components])
    if not dev.examples:
        return fitted._replace(model=model)
    dev_logits = fitted.dev_logits + shift[None]
    model = model.replace(fitted_task=task.choose_thresholds(dev.examples, dev_logits))
    return fitted._replace(model=model, dev_logits=dev_logits)
