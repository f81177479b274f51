"""What differs between two models on the same rows: the classes, and the rows themselves."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from depcnn_jax.apps.release.scoring import Scored
from depcnn_jax.experiments.reporting.presentation import presentation
from depcnn_jax.inputs.example import plain
from depcnn_jax.inputs.files.outputs import input_columns
from depcnn_jax.inputs.files.own_columns import GATE
from depcnn_jax.inputs.files.sheets import Sheet, SheetRow
from depcnn_jax.inputs.splits import number_texts
from depcnn_jax.tasks.evaluation.noninferiority import Groups, significant_losses
from depcnn_jax.tasks.evaluation.pairs import Ranking, rankings
from depcnn_jax.tasks.matching import Rank
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.tasks.probabilities import ProbabilityTask
from depcnn_jax.tasks.regress import Regress

_NOTABLE = 0.25  # Of the labels' standard deviation, as a change in a number's error.
_NOTABLE_RATIO = math.log(1.5)  # On a log scale, this is notable too.
_ADDED = ("row", "change", "old_prediction", "new_prediction")


def changed_rows(
    rows: Sequence[SheetRow], new: Scored, old: Scored, is_scored: Bool[np.ndarray, " rows"]
) -> dict[str, Sheet]:
    """Returns all rows that the new model has `broken`, and the scored ones that are `fixed`."""
    columns, signs = input_columns((row.example for row in rows), GATE), change_signs(new, old)
    signs[(signs > 0) & ~is_scored] = 0
    before, after = _shown_predictions(old), _shown_predictions(new)

    def sheet(change: str, sign: int) -> Sheet:
        chosen = np.flatnonzero(signs == sign).tolist()
        cells = [(rows[n].example, [rows[n].number, change, before[n], after[n]]) for n in chosen]
        return Sheet(columns, _ADDED, cells)

    return {"broken": sheet("broken", -1), "fixed": sheet("fixed", 1)}


def worse_classes(new: Scored, old: Scored, groups: Groups, margin: float) -> list[dict[str, Any]]:
    """Returns the classes or labels that have more rows broken than fixed, the most first.

    One fixed message that is often sent could hide the loss of all the rest of its class. So each
    group of copies is also counted as one row, and those counts are given where they show more.
    """
    task = new.task
    if not isinstance(task, ProbabilityTask) or isinstance(task, Rank):
        return []
    labels = [as_set(task.shown_label(example)) for example in new.examples]
    errors = _missed(new, task), _missed(old, task)
    worse = _losses(labels, *errors, np.arange(len(labels)), margin)
    for name, row in _losses(labels, *errors, groups, margin).items():
        if name not in worse or row["significant"] > worse[name]["significant"]:
            worse[name] = row | {"copies_as_one": True}
    return sorted(worse.values(), key=lambda row: row["fixed"] - row["broken"])


def _losses(
    labels: Sequence[set[str]],
    new_errors: Sequence[set[str]],
    old_errors: Sequence[set[str]],
    groups: Groups,
    margin: float,
) -> dict[str, dict[str, Any]]:
    """Counts each group as one row of a class, which is broken or fixed as most of its rows are."""
    members, gains = set[tuple[str, int]](), collections.Counter[tuple[str, int]]()
    for group, true, now, before in zip(groups, labels, new_errors, old_errors, strict=True):
        members.update((name, group) for name in true)
        gains.update((name, group) for name in before - now)
        gains.subtract((name, group) for name in now - before)
    rows, broken, fixed = (
        collections.Counter(name for name, _ in keys) for keys in (members, -gains, +gains)
    )
    names = sorted(rows | fixed | broken)
    counts = (np.array([counter[name] for name in names], int) for counter in (rows, broken, fixed))
    return {
        name: {"name": name, "rows": rows[name], "broken": broken[name], "fixed": fixed[name]}
        | {"significant": bool(is_significant)}
        for name, is_significant in zip(
            names, significant_losses(*counts, margin=margin), strict=True
        )
        if broken[name] > fixed[name]
    }


def _missed(scored: Scored, speller: ProbabilityTask) -> list[set[str]]:
    """Returns each row's class if it was missed, and of a set also the labels wrongly given."""
    errors = []
    predictions = scored.task.scored_predictions(scored.examples, scored.logits)
    for example, prediction in zip(scored.examples, predictions, strict=True):
        true, predicted = as_set(scored.task.shown_label(example)), as_set(prediction)
        wrong = true ^ predicted if isinstance(speller, MultiLabel) else true - predicted
        errors.append(set(speller.spelt_as_classes([*wrong])))
    return errors


def as_set(label: str | list[str] | None) -> set[str]:
    return {label} if isinstance(label, str) else set(label or ())


def change_signs(new: Scored, old: Scored) -> Int[np.ndarray, " rows"]:
    """Returns 1 for a row that is fixed, -1 for one that is broken, and otherwise 0."""
    if isinstance(new.task, Regress) and isinstance(old.task, Regress):
        ours, labels = new.task.predicted_and_true(new.examples, new.logits)
        theirs, _ = old.task.predicted_and_true(old.examples, old.logits)
        gains = abs(theirs - labels) - abs(ours - labels)
        notable = min(_NOTABLE * labels.std(), _NOTABLE_RATIO if new.task.log_unit else math.inf)
        return np.sign(gains).astype(int) * (abs(gains) > notable)
    return np.sign(_merits(new) - _merits(old)).astype(int)


def _merits(scored: Scored) -> np.ndarray:
    """In ranking, a right candidate counts as found if no wrong one comes before it."""
    task, examples, logits, _ = scored
    if isinstance(task, Rank):
        is_found = np.zeros(len(examples))
        for ranking in _rankings(scored, task):
            is_found[ranking.rows] = np.cumprod(ranking.correct)
        return is_found
    if not task.label_kind and len(outcomes := task.outcomes(examples, logits)) == len(examples):
        return np.asarray(outcomes, float)  # A user's own task says what is better.
    return task.is_right(examples, logits).astype(float)


def _shown_predictions(scored: Scored) -> list[Any]:
    """In ranking, they are each candidate's place among those of its query."""
    task = scored.task
    if isinstance(task, Rank):
        places = np.zeros(len(scored.examples), int)
        for ranking in _rankings(scored, task):
            places[ranking.rows] = 1 + np.arange(len(ranking.rows))
        return places.tolist()
    return presentation(task).prediction_cells(scored.logits)


def _rankings(scored: Scored, task: Rank) -> list[Ranking]:
    queries = number_texts(plain(example.text) for example in scored.examples)
    scores = np.nan_to_num(task.probabilities(scored.logits)[:, 1])
    return rankings(queries, scores, task.targets(scored.examples) == 1)
