"""`calibrate`: a copy of a model that abstains by itself, to keep a promised error rate."""

import collections
import dataclasses
import logging
import math
import os
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special
from jaxtyping import Bool, Int

from depcnn_jax.apps.predicting import layout_for
from depcnn_jax.apps.release.changes import as_set
from depcnn_jax.apps.release.scoring import Scored, labelled_rows, learnt_rows, score_rows
from depcnn_jax.inference import folder
from depcnn_jax.inference.abstention import Abstention, can_abstain, confidence
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.scrubbing import scrubbed
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.labels import class_ids
from depcnn_jax.inputs.splits import clusters, copy_groups
from depcnn_jax.inputs.text.normalize import normalize
from depcnn_jax.support.storage import new_folder
from depcnn_jax.tasks.base import Task
from depcnn_jax.tasks.evaluation.risk_control import (
    Answers,
    certify,
    fewest_answers,
    rows_to_certify,
    sequences,
)
from depcnn_jax.tasks.evaluation.significance import wilson_interval
from depcnn_jax.tasks.probabilities import ProbabilityTask
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

_LEAST_ERROR = 1e-6  # Probabilities have eight places.
_FEW_COPIES = 10
_UNLIKELY = 0.01  # The p-value below which a class is named. Many classes are tested.


def calibrate(
    model: Model | str | os.PathLike,
    input: str | os.PathLike,
    max_error: float,
    output: str | os.PathLike,
    *,
    out_of_scope: str = "",
    **reading: str,
) -> dict[str, Any]:
    """Saves a copy of a model that answers only where its error is at most `max_error`.

    The promise holds with 95% confidence, for texts that are drawn as the file's rows were.

    Args:
        model: A model, or its folder.
        input: A labelled random sample of the texts that the model will get.
        max_error: The proportion of its answers that may be wrong.
        output: A new folder for the copy.
        out_of_scope: The label of rows for which any answer is an error. A model that has been
            calibrated keeps its own by default.
        reading: The command line's reading and column flags, as in `label_column="intent"`.

    Returns:
        The proportion `answered`, the `error` on those, the thresholds, any
        `unreliable_classes`, and the copy's `model_id`.
    """
    if not _LEAST_ERROR <= max_error < 1:
        raise UserError(f"max_error is {max_error}; give it between 0 and 1, as in 0.05 for 5%")
    target, path = new_folder(output, "a model"), os.fspath(input)
    model = scrubbed(folder.as_model(model, reading.pop("parser", None)))
    task = model.fitted_task
    if not can_abstain(task):
        raise UserError(
            f"the task {model.task} gives no confidence that a prediction is right, so it has no "
            "error rate to promise; calibrate a model of classes, label sets or matching pairs"
        )
    rows = labelled_rows([model], path, layout_for(model, reading))
    is_learnt = np.asarray(learnt_rows([rows] * 2, [model.learnt, model.dev_rows], task).any(0))
    inherited = model.abstention.out_of_scope if model.abstention else ""
    abstention = Abstention(max_error, out_of_scope=normalize(out_of_scope) or inherited)
    _check_scope(task, [*task.read_labels(row.example for row in rows)], abstention, path)

    scored = score_rows(model, rows)
    answers = answers_of(scored, abstention, is_learnt)
    least = certify(answers, max_error)
    if least is None:
        raise UserError(_why_no_promise(answers, scored.examples, max_error, path))
    abstention = dataclasses.replace(
        abstention,
        min_confidence=least.confidence,
        min_familiarity=least.familiarity if model.familiarity else 0.0,
    )
    folder.save(model.replace(abstention=abstention), target)

    answered = answers.given_at(least)
    given, is_wrong = answered[~is_learnt], answered & answers.is_wrong
    if is_learnt.any():
        message = "%s: %d rows were learnt, or served as dev; the rate holds with them and without"
        log.info(message, path, is_learnt.sum())
    message = (
        "%s answers %.1f%% of such texts, and of those with 95%% confidence errs on at most %g%%"
    )
    log.info(message, output, 100 * given.mean(), 100 * max_error)
    unreliable: dict[str, dict[str, Any]] = {}
    for kept in (~is_learnt, np.ones(len(rows), bool)):  # Learnt rows may hide errors, or be them.
        for row in _unreliable(scored.where(kept), answered[kept], is_wrong[kept], max_error):
            unreliable.setdefault(row["name"], row)
    for row in unreliable.values():
        message = (
            "That rate does not hold for %(name)r: %(wrong)d of its %(rows)d rows are answered "
            "wrongly, most often as %(taken_for)r"
        )
        log.warning(message, row)
    return {
        "answered": float(given.mean()),
        "answered_interval": wilson_interval(given.sum(), len(given)),
        "error": float(is_wrong[answered & ~is_learnt].mean()),
        "error_with_learnt_rows": float(is_wrong[answered].mean()),
        "unreliable_classes": list(unreliable.values()),
        **dataclasses.asdict(abstention),
        "examples": len(given),
        "learnt_rows_left_out": len(rows) - len(given),
        "model_id": folder.model_id(target),
    }


def answers_of(
    scored: Scored, abstention: Abstention, is_learnt: Bool[np.ndarray, " examples"] | None = None
) -> Answers:
    task, examples, logits, familiarity = scored
    if is_learnt is None:
        is_learnt = np.zeros(len(examples), bool)
    is_never_answered = abstention.is_out_of_scope(task, logits) | np.isnan(logits).any(1)
    is_out_of_scope = _has_label(task, examples, abstention.out_of_scope)
    return Answers(
        confidence=np.where(is_never_answered, -1, confidence(task, logits)),
        familiarity=np.ones(len(examples)) if familiarity is None else familiarity,
        is_wrong=~task.is_right(examples, logits) | is_out_of_scope,
        is_distinct=_one_of_each(np.where(is_learnt, -1, clusters(examples))),
        is_learnt=is_learnt,
    )


def _unreliable(
    scored: Scored,
    is_answered: Bool[np.ndarray, " examples"],
    is_wrong: Bool[np.ndarray, " examples"],
    max_error: float,
) -> list[dict[str, Any]]:
    """Returns the classes or labels whose rows get wrong answers far more often than promised.

    That is at twice the odds or more, and not by chance. The worst come first.
    """
    task, examples, logits, _ = scored
    if not isinstance(task, ProbabilityTask):
        return []
    rows, answered = collections.Counter[str](), collections.Counter[str]()
    taken_for = collections.defaultdict[str, list[str]](list)
    for row, prediction in enumerate(task.scored_predictions(examples, logits)):
        for name in as_set(task.shown_label(examples[row])):
            rows[name] += 1
            answered[name] += bool(is_answered[row])
            if is_wrong[row]:
                taken_for[name].append(";".join(sorted(as_set(prediction))))
    least_rate = 2 * max_error / (1 + max_error)
    unreliable = [
        {"name": name, "rows": rows[name], "answered": answered[name], "wrong": len(others)}
        | {"taken_for": statistics.mode(others)}
        for name, others in taken_for.items()
        if len(others) >= least_rate * rows[name]
        and scipy.special.bdtrc(len(others) - 1, rows[name], max_error) < _UNLIKELY
    ]
    return sorted(unreliable, key=lambda row: -row["wrong"] / row["rows"])


def _one_of_each(groups: Int[np.ndarray, " examples"]) -> Bool[np.ndarray, " examples"]:
    """Marks a random row of each group, since a file may list a query's right candidate first."""
    shuffled = np.random.default_rng(0).permutation(len(groups))
    chosen = shuffled[np.unique(groups[shuffled], return_index=True)[1]]
    return np.isin(np.arange(len(groups)), chosen)


def _has_label(
    task: Task, examples: Sequence[Example], label: str
) -> Bool[np.ndarray, " examples"]:
    exact = task.to_dict().get("exact_labels", False)
    names = (e.label if isinstance(e.label, list) else [e.label] for e in examples)
    return np.array([0 in class_ids(map(str, row), [label], exact) for row in names])


def _check_scope(task: Task, examples: list[Example], abstention: Abstention, path: str) -> None:
    label = abstention.out_of_scope
    is_out_of_scope = _has_label(task, examples, label)
    unknown = [
        example.label
        for example, is_expected in zip(examples, is_out_of_scope, strict=True)
        if example.label and not is_expected and not task.knows_label(example)
    ]
    is_class = isinstance(task, ProbabilityTask) and -1 not in task.class_ids([label])
    if label and not is_class and not is_out_of_scope.any():
        hint = f"did you mean {unknown[0]!r}?" if unknown else "check it, or leave it out"
        raise UserError(f"no row of {path} has the --out_of_scope label {label!r}; {hint}")
    if unknown:
        message = "%s: any answer to %d rows counts as an error, as the model lacks labels like %r"
        log.warning(message, path, len(unknown), unknown[0])


def _why_no_promise(
    answers: Answers, examples: Sequence[Example], max_error: float, path: str
) -> str:
    rows, rate = len(examples), f"{100 * max_error:g}%"
    learnt = answers.is_learnt.sum()
    size = f"{rows - learnt:,} new rows" + (f" and {learnt:,} that were learnt" if learnt else "")
    groups = copy_groups(examples)
    copies = np.bincount(groups, answers.is_wrong & (answers.confidence >= 0))
    if copies.max() > max(max_error * rows, _FEW_COPIES):
        example = examples[int(np.argmax((groups == copies.argmax()) & answers.is_wrong))]
        return (
            f"{example.where}: cannot promise an error of {rate}, as this text and its copies "
            f"are wrong on {copies.max():,.0f} of the file's {rows:,} rows; give "
            "that text its right label in the training file, and train again"
        )
    if needed := rows_to_certify(answers, max_error):
        needed = max(needed, rows + 1)
        step = 10 ** max(len(str(needed)) - 2, 0)  # The estimate is good for two digits at most.
        return (
            f"{path} has {size}, too few to promise an error of {rate}; about "
            f"{math.ceil(needed / step) * step:,} rows like these would do, or raise --max_error"
        )

    def error(counts: tuple[int, int]) -> float:
        return counts[0] / counts[1] if counts[1] else math.inf

    surest = [max(answers.counts(first), key=error) for first, *_ in sequences(max_error)]
    errors, answered = min(surest, key=error)
    evidence = f"{errors:,} of its {answered:,} surest answers are wrong"
    return (
        f"cannot promise an error of {rate}, which takes {fewest_answers(max_error):,} answered "
        f"rows if none is wrong: {path} has {size}, and "
        f"{evidence if answered else 'the model is never sure'}; raise --max_error, or train the "
        "model on more rows"
    )
