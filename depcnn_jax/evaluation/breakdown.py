"""Test results by class and by length."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from depcnn_jax.evaluation.significance import interval

_MAX_CONFUSED = 30
_MAX_PAIRS = 12
_LENGTH_BANDS = 5


def by_class(labels: Sequence[str], guesses: Sequence[str | None]) -> list[dict[str, Any]]:
    return by_label([[label] for label in labels], [[guess] if guess else [] for guess in guesses])


def by_label(
    labels: Sequence[Sequence[str]], guesses: Sequence[Sequence[str] | None]
) -> list[dict[str, Any]]:
    """Scores each name that occurs as a label or a guess. A share of no rows is None."""
    rows, guessed, right = (collections.Counter[str]() for _ in range(3))
    for true, given in zip(labels, guesses, strict=True):
        rows.update(true)
        guessed.update(given or ())
        right.update({*true} & {*(given or ())})
    return [
        {
            "name": name,
            "rows": rows[name],
            "precision": right[name] / guessed[name] if guessed[name] else None,
            "recall": right[name] / rows[name] if rows[name] else None,
            "f1": 2 * right[name] / (rows[name] + guessed[name]),
        }
        for name in sorted(rows | guessed)
    ]


def most_confused(labels: Sequence[str], guesses: Sequence[str | None]) -> list[dict[str, Any]]:
    """Returns the commonest errors, each with its share of the rows that have its label."""
    rows, pairs = collections.Counter(labels), zip(labels, guesses, strict=True)
    errors = collections.Counter(pair for pair in pairs if pair[1] not in (None, pair[0]))
    return [
        {"label": label, "guess": guess, "rows": count, "share": count / rows[label]}
        for (label, guess), count in errors.most_common(_MAX_PAIRS)
    ]


def confusion(labels: Sequence[str], guesses: Sequence[str | None]) -> dict[str, list]:
    """Counts guesses for each label, among the classes that have a part in the most errors."""
    pairs = collections.Counter(zip(labels, guesses, strict=True))
    errors = collections.Counter[str]()
    for (label, guess), count in pairs.items():
        for name in filter(None, (label, guess)):
            errors[name] += count * (label != guess)
    names = sorted(name for name, _ in errors.most_common(_MAX_CONFUSED))
    return {"names": names, "counts": [[pairs[label, guess] for guess in names] for label in names]}


def by_length(
    lengths: Int[np.ndarray, " examples"], right: Bool[np.ndarray, " examples"]
) -> list[dict[str, Any]]:
    """Gives the accuracy in bands of length that hold about equally many examples."""
    cuts = np.quantile(lengths, np.arange(1, _LENGTH_BANDS) / _LENGTH_BANDS)
    bands = np.searchsorted(cuts, lengths)
    return [
        {
            "shortest": int(lengths[inside].min()),
            "longest": int(lengths[inside].max()),
            "rows": int(inside.sum()),
            "accuracy": float(right[inside].mean()),
            "interval": interval(right[inside].tolist()),
        }
        for inside in (bands == band for band in np.unique(bands))
    ]
