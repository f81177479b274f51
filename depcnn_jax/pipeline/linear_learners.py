"""The learners that have linear models: the baselines, and `blend`."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from depcnn_jax.data.label_cells import SETS
from depcnn_jax.data.labels import name_as_text
from depcnn_jax.data.preprocessor import Texts
from depcnn_jax.errors import UserError
from depcnn_jax.models.network import Params, merge_params
from depcnn_jax.pipeline.inputs import Inputs, Part
from depcnn_jax.pipeline.learners import (
    LearnerOutput,
    Supervision,
    calibrated,
    untrained,
    weights_of,
)
from depcnn_jax.pipeline.network_learner import learn_network
from depcnn_jax.settings import BLEND, NETWORK
from depcnn_jax.tasks.base import Logits, Task
from depcnn_jax.text.example import Example
from depcnn_jax.text.parsers import get_parser
from depcnn_jax.training.lazy_rows import has_word_table, word_table

log = logging.getLogger(__name__)

_LEAST_DEV_FOR_A_NETWORK = 20  # Fewer rows can choose neither its epoch nor its share.
_CHAIN = get_parser("chain")


def trains_a_network(inputs: Inputs, dev: Part) -> bool:
    is_too_small = inputs.settings.learner == BLEND and len(dev.examples) < _LEAST_DEV_FOR_A_NETWORK
    has_none = inputs.earlier and not inputs.earlier.members
    return inputs.settings.has_network and not (is_too_small or has_none)


def learn_baseline(name: str, inputs: Inputs, train: Part, dev: Part) -> LearnerOutput:
    """Fits a linear baseline, whose `setting` is chosen on dev."""
    from depcnn_jax.linear.baselines import fit_baseline  # Takes a second to import.

    blank = untrained(inputs, train)
    task = blank.fitted_task

    def score_dev(logits: Logits) -> float:
        # A set's thresholds are part of the prediction, as no temperature or cut of a pair is.
        own = task.calibrate(dev.examples, logits) if task.label_kind == SETS else task
        return float(np.mean(own.outcomes(dev.examples, logits)))

    linear, setting = fit_baseline(
        name,
        train.texts,
        targets := task.targets(train.examples),
        task.weights(targets) * weights_of(train.examples),
        dev.texts,
        score_dev,
        task.outputs,
        inputs.settings.seed,
    )
    model, logits = calibrated(dataclasses.replace(blank, linear={name: linear}), dev)
    return LearnerOutput(model, logits, {"setting": setting})


def learn_blend(inputs: Inputs, train: Part, dev: Part, supervision: Supervision) -> LearnerOutput:
    """Adds up a network, an SVM on n-grams and a model of the mean vector, as dev chooses."""
    from depcnn_jax.linear import blend  # Takes a second to import.

    blank = untrained(inputs, train)
    task = blank.fitted_task
    if dev.examples is train.examples:  # Rows that were learnt can choose nothing.
        dev = Part([], Texts([], blank.preprocessor))
    names = _names_as_examples(task, blank.classes)
    examples = [*train.examples, *dev.examples, *names]
    trees = [*train.texts.trees, *dev.texts.trees, *zip(_CHAIN.parse([e.text for e in names]))]
    parts = np.repeat(
        ["train", "dev", "name"], [len(train.examples), len(dev.examples), len(names)]
    )
    labels = task.targets(examples)
    weights = task.weights(np.maximum(labels, 0)) * weights_of(examples)
    log.info("Fitting the linear members")
    # A dev file of the user's stays unseen. Rows that were only held out are not wasted.
    texts, refit = Texts(trees, blank.preprocessor), not inputs.given.dev
    fits = blend.fit_linear_members(texts, labels, weights, parts, task.outputs, refit)
    logits = {name: fit.dev_logits for name, fit in fits.items()}
    shares = {name: fit.model.share for name, fit in fits.items()}

    truth, network = task.targets(dev.examples), LearnerOutput(blank, np.zeros(0), {})
    if inputs.source and not trains_a_network(inputs, dev):
        raise UserError(
            f"a blend trains no network with under {_LEAST_DEV_FOR_A_NETWORK} dev rows, so "
            "init_from would do nothing; name the recipe best, or add rows"
        )
    if trains_a_network(inputs, dev):
        network = learn_network(inputs, train, dev, supervision)
        logits[NETWORK] = np.nan_to_num(network.dev_logits)
        shares[NETWORK] = 1 / network.model.fitted_task.to_dict().get("temperature", 1)
        rows = blend.known(truth)
        shares = blend.choose_members({n: v[rows] for n, v in logits.items()}, truth[rows], shares)
    shares = {name: share for name, share in shares.items() if share > 0} or {"ngrams": 0.0}
    log.info("The model adds up %s", ", ".join(f"{s:.2f} x {name}" for name, s in shares.items()))

    linear = {n: dataclasses.replace(fits[n].model, share=shares[n]) for n in fits if n in shares}
    members = [*map(halved, network.model.members)] if NETWORK in shares else []
    total = np.sum([share * logits[name] for name, share in shares.items()], 0)
    model = dataclasses.replace(
        blank,
        fitted_task=task.choose_thresholds(dev.examples, total) if dev.examples else task,
        members=members,
        linear=linear,
        network_share=shares.get(NETWORK, 1.0),
    )
    simple = dataclasses.replace(fits["ngrams"].model, share=1.0)
    simple_task = task.calibrate(dev.examples, logits["ngrams"]) if dev.examples else task
    setting = {key: value for fit in fits.values() for key, value in fit.setting.items()}
    return LearnerOutput(
        model,
        total,
        {"epoch": 0} | network.choices | {"setting": setting, "shares": shares},
        network.results,
        dataclasses.replace(blank, fitted_task=simple_task, linear={"ngrams": simple}),
    )


def halved(params: Params) -> Params:
    """Rounds the trained word vectors to float16, since they are most of a saved network."""
    if not has_word_table(params):
        return params
    return merge_params(params, {"embedding": {"offsets": word_table(params).astype(np.float16)}})


def _names_as_examples(task: Task, classes: Sequence[str]) -> list[Example]:
    named = [] if task.is_for_pairs() else [(name_as_text(name), name) for name in classes]
    is_set = task.label_kind == SETS
    return [Example((words,), [name] if is_set else name) for words, name in named if words]
