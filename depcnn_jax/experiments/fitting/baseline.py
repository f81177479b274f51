"""The baseline that every run is held against, which is also the learner `svm_chars`."""

import dataclasses
from collections.abc import Sequence

from depcnn_jax.experiments.fitting.fitted import Fitted, calibrated
from depcnn_jax.experiments.fitting.inputs import Inputs, no_vocabulary
from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.parsers import parser_for
from depcnn_jax.settings import SVM_CHARS, ModelSettings
from depcnn_jax.tasks.softmax import SoftmaxTask


def fit_svm_chars(blank: Model, train: Part, dev: Part, refit: bool) -> Fitted:
    """Fits a blend's component `ngrams` alone. With `refit`, it ends by learning dev's rows too."""
    # This imports scikit-learn.
    from depcnn_jax.experiments.fitting.linear_components import fit_linear_components

    task = blank.fitted_task
    [fit] = fit_linear_components(task, train, dev, refit, only="ngrams")
    model = blank.replace(components=[dataclasses.replace(fit.model, name=SVM_CHARS, weight=1.0)])
    if dev.examples:
        model = model.replace(fitted_task=task.calibrate(dev.examples, fit.dev_logits))
    else:
        model, _ = calibrated(model, train)
    return Fitted(model, fit.dev_logits, {"setting": fit.setting})


def baseline_outcomes(inputs: Inputs, train: Part, dev: Part, scored: Part) -> Sequence[float]:
    """Returns the baseline's score on each example of `scored`, which may be `dev` itself.

    It takes only the rows from the run. It reads their texts in a way of its own, has no class
    weights and no earlier model, and learns any dev rows that were only held out.
    """
    settings = ModelSettings(
        plain_spelling=True, lowercase=True, symmetric=inputs.settings.model.symmetric
    )
    task = inputs.task.fit(train.examples)
    if task.marked_spans:  # Only then are its texts cut.
        settings = dataclasses.replace(settings, max_length=inputs.settings.model.max_length)
    parser = parser_for("chain", "dependency", settings, task.marked_spans)
    if isinstance(task, SoftmaxTask):
        task = task.replace(class_weights=False)
    blank = Model(task, parser, task.preprocessor(settings, no_vocabulary(settings)))

    def read(part: Part) -> Part:
        trees = parser.parse_groups([example.texts for example in part.examples])
        return Part(part.examples, blank.preprocessor.read(trees))

    refit = not inputs.given.dev and scored is not dev
    model = fit_svm_chars(blank, read(train), read(dev), refit).model
    return model.fitted_task.outcomes(scored.examples, model.logits(read(scored).texts))
