"""From the training and dev parts to a calibrated model: a network, a linear model, or both."""

import collections
import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from depcnn_jax.data.labels import name_as_text
from depcnn_jax.data.preprocessor import Texts
from depcnn_jax.inference import forward
from depcnn_jax.inference.model import Model
from depcnn_jax.models.network import Network, Params, build_network, merge_params
from depcnn_jax.pipeline.inputs import Inputs, Part
from depcnn_jax.settings import BLEND, NETWORK
from depcnn_jax.storage import digest
from depcnn_jax.tasks.base import Logits, Scores, Task
from depcnn_jax.text.example import Example
from depcnn_jax.text.parsers import get_parser
from depcnn_jax.training.lazy_rows import has_word_table, word_table
from depcnn_jax.training.loop import Diverged, TrainingLoop, TrainResult
from depcnn_jax.training.trainer import TrainingSet

log = logging.getLogger(__name__)

_LEAST_DEV_FOR_A_NETWORK = 20  # Fewer rows can choose neither its epoch nor its share.
_CHAIN = get_parser("chain")


class LearnerOutput(NamedTuple):
    """What a learner hands on to be scored.

    Attributes:
        model: The model, calibrated on dev.
        dev_logits: Its logits on dev, from before it learnt from dev, if it did.
        choices: What dev chose, for `metrics.json`: the `epoch`, a `setting`, a blend's `shares`.
        results: The training of each of its networks.
        yardstick: The linear model that it is held against, if that was fitted on the way.
    """

    model: Model
    dev_logits: Logits
    choices: dict[str, Any]
    results: Sequence[TrainResult] = ()
    yardstick: Model | None = None


def run_to_the_end(member: int, loop: TrainingLoop) -> None:
    collections.deque(loop.run(), maxlen=0)


class Supervision(NamedTuple):
    """How networks are trained.

    Attributes:
        run: Takes a member's loop to its end, as a batch job does with checkpoints.
        rescue: If training diverges, is given the model of the best epochs before that.
    """

    run: Callable[[int, TrainingLoop], None] = run_to_the_end
    rescue: Callable[[Model], None] | None = None


def learn(inputs: Inputs, train: Part, dev: Part, supervision: Supervision) -> LearnerOutput:
    """Runs the learner that the settings name."""
    if inputs.settings.learner == NETWORK:
        return learn_network(inputs, train, dev, supervision)
    if inputs.settings.learner == BLEND:
        return learn_blend(inputs, train, dev, supervision)
    return learn_baseline(inputs.settings.learner, inputs, train, dev)


def learn_network(
    inputs: Inputs, train: Part, dev: Part, supervision: Supervision
) -> LearnerOutput:
    """Trains each member of the ensemble, and calibrates them as one model."""
    blank, settings = untrained(inputs, train), inputs.settings
    task, preprocessor = blank.fitted_task, blank.preprocessor
    network = build_network(preprocessor, task.head(settings.model))
    targets = np.asarray(task.targets(train.examples))
    data = TrainingSet(train.texts.dataset, targets, task, _weights(train.examples))

    def evaluate(network: Network, params: Params) -> Scores:
        logits = forward.logits(network, [jax.device_put(params)], dev.texts.dataset)
        return score(task.calibrate(dev.examples, logits), dev, logits)

    results = list[TrainResult]()
    for member in range(settings.ensemble):
        if settings.ensemble > 1:
            log.info("Member %d, of 0 to %d", member, settings.ensemble - 1)
        seed = member_seed(settings.seed, member)
        loop = TrainingLoop(network, preprocessor, data, evaluate, settings.train, seed)
        try:
            supervision.run(member, loop)
        except Diverged:
            if supervision.rescue and (kept := [*results, *filter(None, [loop.result()])]):
                supervision.rescue(calibrated(with_members(blank, kept), dev)[0])
            raise
        results += filter(None, [loop.result()])
    model, logits = calibrated(with_members(blank, results), dev)
    return LearnerOutput(model, logits, {"epoch": results[0].epoch}, results)


def learn_baseline(name: str, inputs: Inputs, train: Part, dev: Part) -> LearnerOutput:
    """Fits a linear baseline, whose `setting` is chosen on dev."""
    from depcnn_jax.linear.baselines import fit_baseline  # Takes a second to import.

    blank = untrained(inputs, train)
    task = blank.fitted_task
    linear, setting = fit_baseline(
        name,
        train.texts,
        targets := task.targets(train.examples),
        task.weights(targets) * _weights(train.examples),
        dev.texts,
        lambda logits: float(np.mean(task.outcomes(dev.examples, logits))),
        task.outputs,
        inputs.settings.seed,
    )
    model, logits = calibrated(dataclasses.replace(blank, linear={name: linear}), dev)
    return LearnerOutput(model, logits, {"setting": setting})


def learn_blend(inputs: Inputs, train: Part, dev: Part, supervision: Supervision) -> LearnerOutput:
    """Adds up a network, an SVM on n-grams and class prototypes, less those that dev rejects."""
    from depcnn_jax.linear import blend  # Takes a second to import.

    blank = untrained(inputs, train)
    task, classes = blank.fitted_task, blank.classes
    if dev.examples is train.examples:  # Rows that were learnt can choose nothing.
        dev = Part([], Texts([], blank.preprocessor))
    names = [Example((words,), name) for name in classes if (words := name_as_text(name))]
    examples = [*train.examples, *dev.examples, *names]
    trees = [*train.texts.trees, *dev.texts.trees, *zip(_CHAIN.parse([e.text for e in names]))]
    parts = np.repeat(
        ["train", "dev", "name"], [len(train.examples), len(dev.examples), len(names)]
    )
    labels = task.targets(examples)
    weights = task.weights(np.maximum(labels, 0)) * _weights(examples)
    log.info("Fitting the linear members")
    # A dev file of the user's stays unseen. Rows that were only held out are not wasted.
    texts, refit = Texts(trees, blank.preprocessor), not inputs.given.dev
    fits = blend.fit_linear_members(texts, labels, weights, parts, task.outputs, refit)
    logits = {name: fit.dev_logits for name, fit in fits.items()}
    shares = {name: fit.model.share for name, fit in fits.items()}

    truth, network = task.targets(dev.examples), LearnerOutput(blank, np.zeros(0), {})
    if len(truth) >= _LEAST_DEV_FOR_A_NETWORK:
        network = learn_network(inputs, train, dev, supervision)
        logits[NETWORK] = np.nan_to_num(network.dev_logits)
        shares[NETWORK] = 1 / network.model.fitted_task.to_dict()["temperature"]
        known = {name: found[truth >= 0] for name, found in logits.items()}
        shares = blend.choose_members(known, truth[truth >= 0], shares)
    shares = {name: share for name, share in shares.items() if share > 0} or {"ngrams": 0.0}
    log.info("The model adds up %s", ", ".join(f"{s:.2f} x {name}" for name, s in shares.items()))

    linear = {n: dataclasses.replace(fits[n].model, share=shares[n]) for n in fits if n in shares}
    members = [*map(_halved, network.model.members)] if NETWORK in shares else []
    model = dataclasses.replace(
        blank, members=members, linear=linear, network_share=shares.get(NETWORK, 1.0)
    )
    setting = {key: value for fit in fits.values() for key, value in fit.setting.items()}
    return LearnerOutput(
        model,
        np.sum([share * logits[name] for name, share in shares.items()], 0),
        network.choices | {"setting": setting, "shares": shares},
        network.results,
        dataclasses.replace(
            blank, linear={"ngrams": dataclasses.replace(fits["ngrams"].model, share=1.0)}
        ),
    )


def _halved(params: Params) -> Params:
    """Rounds the trained word vectors to float16, since they are most of a saved network."""
    if not has_word_table(params):
        return params
    return merge_params(params, {"embedding": {"offsets": word_table(params).astype(np.float16)}})


def member_seed(seed: int, number: int) -> int:
    """The first member is the single model, and ensembles of different seeds share none."""
    return int(digest([seed, number])[:8], 16) if number else seed


def untrained(inputs: Inputs, train: Part) -> Model:
    """Returns the model with its task fitted to the training part, and nothing learnt."""
    return Model(inputs.task.fit(train.examples), inputs.parser, train.texts.preprocessor, [])


def with_members(model: Model, results: Sequence[TrainResult]) -> Model:
    return dataclasses.replace(model, members=[result.params for result in results])


def calibrated(model: Model, dev: Part) -> tuple[Model, Logits]:
    """Returns the model with its task calibrated on dev, and dev's logits."""
    logits = model.logits(dev.texts)
    task = model.fitted_task.calibrate(dev.examples, logits)
    return dataclasses.replace(model, fitted_task=task), logits


def score(task: Task, part: Part, logits: Logits, name: str = "") -> Scores:
    return task.scores_in_chunks([(part.examples, logits)], name)


def _weights(examples: Sequence[Example]) -> Float[np.ndarray, " examples"]:
    return np.array([example.weight for example in examples], np.float32)
