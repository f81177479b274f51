"""Per-example results, and their breakdown by class, by length and by any other property."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy  # It loads `stats` on first use.
from jaxtyping import Bool, Float, Int

from depcnn_jax.inputs.labels import as_number
from depcnn_jax.tasks.evaluation.significance import (
    LEVEL,
    Range,
    holm,
    mean_interval,
    wilson_interval,
)

_MAX_CONFUSED = 30
_BANDS = 5
_FEW_NUMBERS = 12
_MAX_GROUPS = 30


@dataclasses.dataclass(frozen=True)
class PerExampleResults:
    """What each test example showed, as `evidence.json` holds it. Folds' lists can be joined.

    Attributes:
        labels: Each test example's label.
        guesses: Its prediction.
        confidence: The probability of that prediction, if the task gives one.
        lengths: Its number of words.
        outcomes: Its score, if the task's main score is a mean of such; see `Task.outcomes`.
        dev_outcomes: The same on dev.
        identities: The hashes of the dev and the test examples.
        baseline: The linear baseline's per-example scores, if it was fitted.
        errors: The explanations of the worst errors, with their rows as the file has them.
        depths: The depth of each example's deepest tree.
        columns: Its cells in the columns that `review.by` names.
        text_ids: A hash of its first text, which the copies of that text share.
        cluster_ids: A hash that it shares with those, and the rows of its sentence or its group.
        stage_outcomes: With a pool, its score under each stage's model, by the stage's name.
    """

    labels: list[Any]
    guesses: list[Any]
    confidence: list[float]
    lengths: list[int]
    outcomes: list[float]
    dev_outcomes: list[float]
    identities: list[str]
    baseline: list[float]
    errors: list[dict[str, Any]]
    depths: list[int]
    columns: list[dict[str, str]]
    text_ids: list[int]
    cluster_ids: list[int]
    stage_outcomes: list[dict[str, float]] = dataclasses.field(default_factory=list)

    @classmethod
    def join(cls, folds: Sequence[Self]) -> Self:
        names = vars(folds[0])
        return cls(**{name: [x for fold in folds for x in getattr(fold, name)] for name in names})

    @property
    def right(self) -> Bool[np.ndarray, " examples"]:
        return np.array([a == b for a, b in zip(self.labels, self.guesses, strict=True)])


def by_class(labels: Sequence[str], predictions: Sequence[str | None]) -> list[dict[str, Any]]:
    return by_label(
        [[label] for label in labels],
        [[predicted] if predicted else [] for predicted in predictions],
    )


def by_label(
    labels: Sequence[Sequence[str]], predictions: Sequence[Sequence[str] | None]
) -> list[dict[str, Any]]:
    """Scores each name that occurs as a label or a prediction, in order of name.

    Each score has its 95% interval, and both are None over no rows. `weak_in` lists which of the
    name's precision and recall are below those of all the others by more than chance.
    """
    rows, predicted, right = (collections.Counter[str]() for _ in range(3))
    for true, prediction in zip(labels, predictions, strict=True):
        rows.update(true)
        predicted.update(prediction or ())
        right.update({*true} & {*(prediction or ())})

    table = {}
    for name in sorted(rows | predicted):
        row: dict[str, Any] = {"name": name, "rows": rows[name], "predicted": predicted[name]}
        row |= {"right": right[name], "weak_in": []}
        for score, count in [("precision", predicted[name]), ("recall", rows[name])]:
            row[score] = right[name] / count if count else None
            row[f"{score}_interval"] = wilson_interval(right[name], count) if count else None
        # F1 is 2J / (1 + J), where J is the proportion right of the rows that have or get the name.
        involved = rows[name] + predicted[name] - right[name]
        ends = (right[name] / involved, *wilson_interval(right[name], involved))
        row["f1"], *row["f1_interval"] = (2 * end / (1 + end) for end in ends)
        table[name] = row

    # Fisher's exact test of each name against all the others, with Holm's correction.
    tested, p_values = [], []
    for score, counts in [("precision", predicted), ("recall", rows)]:
        tested += [(name, score) for name in counts]
        hits, sizes = [right[name] for name in counts], list(counts.values())
        p_values += list(scipy.stats.hypergeom.cdf(hits, counts.total(), right.total(), sizes))
    for (name, score), p_value in zip(tested, holm(p_values), strict=True):
        if p_value < LEVEL:
            table[name]["weak_in"].append(score)
    return list(table.values())


def seldom_predicted(table: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the names of `by_label` with under half as many predictions as rows, worst first.

    One that `is_rare`, with under half the mean number of rows, has too few to prove anything. Any
    other must fall short by more than chance.
    """
    sizes = [row["rows"] for row in table if row["rows"]]
    found = []
    for row in (row for row in table if 2 * row["predicted"] < row["rows"]):
        is_rare = 2 * row["rows"] * len(sizes) < sum(sizes)
        if is_rare or scipy.special.pdtr(row["predicted"], row["rows"]) < LEVEL:
            counts = {key: row[key] for key in ("name", "rows", "predicted")}
            found.append(counts | {"is_rare": is_rare})
    return sorted(found, key=lambda row: (row["predicted"] / row["rows"], -row["rows"]))


def confused_pairs(
    labels: Sequence[str], predictions: Sequence[str | None]
) -> list[dict[str, Any]]:
    """Returns, in order of name, the pairs where a label's errors go to one class beyond chance.

    By chance an error would go to each other class as often as that class is predicted at all, or
    at least to all of them equally. The binomial test allows for the number of possible pairs.
    """
    rows = collections.Counter(labels)
    predicted = collections.Counter(name for name in predictions if name is not None)
    errors = collections.Counter(
        (label, name)
        for label, name in zip(labels, predictions, strict=True)
        if name is not None and name != label
    )
    missed = collections.Counter(label for label, _ in errors.elements())
    other_classes, answered = len(rows | predicted) - 1, predicted.total()
    pairs = []
    for (label, name), count in sorted(errors.items()):
        by_chance = max(predicted[name] / (answered - predicted[label]), 1 / other_classes)
        p_value = scipy.special.bdtrc(count - 1, missed[label], by_chance)
        if p_value * len(missed) * other_classes < LEVEL:
            pair = {"label": label, "prediction": name, "rows": count, "label_rows": rows[label]}
            interval = wilson_interval(count, rows[label])
            pairs.append(pair | {"proportion": count / rows[label], "interval": interval})
    return pairs


def confusion(labels: Sequence[str], predictions: Sequence[str | None]) -> dict[str, list]:
    """Counts each label's predictions, among the classes that are in the most errors."""
    pairs = collections.Counter(zip(labels, predictions, strict=True))
    errors = collections.Counter[str]()
    for (label, predicted), count in pairs.items():
        for name in filter(None, (label, predicted)):
            errors[name] += 0 if label == predicted else count
    names = sorted(name for name, _ in errors.most_common(_MAX_CONFUSED))
    return {
        "names": names,
        "counts": [[pairs[label, predicted] for predicted in names] for label in names],
    }


def by_length(
    lengths: Int[np.ndarray, " examples"], right: Bool[np.ndarray, " examples"]
) -> list[dict[str, Any]]:
    """Gives the accuracy in bands of length that hold about equally many examples."""
    return [
        {
            "shortest": int(lengths[inside].min()),
            "longest": int(lengths[inside].max()),
            "rows": int(inside.sum()),
            "accuracy": float(right[inside].mean()),
            "interval": wilson_interval(right[inside].sum(), inside.sum()),
        }
        for inside in _bands(lengths)
    ]


def by_group(
    cells: Sequence[str], scores: Sequence[float], score_range: Range
) -> list[dict[str, Any]]:
    """Gives the mean score of the rows that share a cell, the commonest cells first.

    Numbers are in order, and in bands if there are many. The rarest of many names share a row.
    """
    values = np.array([cell.strip() for cell in cells], object)
    row_scores = np.array(scores, float)
    numbers = np.array(list(map(as_number, values)), float)  # NaN where there is none.
    if np.isnan(numbers[values != ""]).any():
        names = [name for name, _ in collections.Counter(values).most_common(_MAX_GROUPS)]
        groups = [(name, values == name) for name in names]
        groups.append(("(all others)", ~np.isin(values, names)))
    else:
        distinct = np.unique(numbers[values != ""])
        if len(distinct) > _FEW_NUMBERS:
            masks = _bands(numbers)
        else:
            masks = [numbers == number for number in distinct]
        groups = []
        for mask in masks:
            lowest, highest = values[mask][numbers[mask].argsort()[[0, -1]]]
            groups.append((lowest if lowest == highest else f"{lowest} to {highest}", mask))
        groups.append(("", values == ""))
    return [
        {
            "name": name or "(empty)",
            "rows": int(inside.sum()),
            "score": float(np.clip(row_scores[inside].mean(), *score_range)),
            "interval": mean_interval(row_scores[inside], score_range) or [],
        }
        for name, inside in groups
        if inside.any()
    ]


def _bands(numbers: Float[np.ndarray, " examples"]) -> list[Bool[np.ndarray, " examples"]]:
    """Divides the examples into bands of about equal size. NaN is in none."""
    cuts = np.nanquantile(numbers, np.arange(1, _BANDS) / _BANDS)
    known = ~np.isnan(numbers)
    bands = np.searchsorted(cuts, numbers)
    return [known & (bands == band) for band in np.unique(bands[known])]
