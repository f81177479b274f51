"""What a test part showed, as `evidence.json` holds it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Bool


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Lists that can be joined across folds.

    Attributes:
        labels: Each test example's label.
        guesses: Its prediction.
        confidence: The probability of that prediction, if the task gives one.
        lengths: Its number of words.
        outcomes: What the task's main score is the mean of, if it is a mean; see `Task.outcomes`.
        dev_outcomes: The same on dev.
        identities: The hashes of the dev and the test examples.
        baseline: The linear yardstick's outcomes, if it was fitted.
        errors: The explanations of the worst errors.
        depths: The depth of each example's deepest tree. Runs of the first release have none.
        columns: Its cells in the columns that `review.by` names.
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
    depths: list[int] = dataclasses.field(default_factory=list)
    columns: list[dict[str, str]] = dataclasses.field(default_factory=list)

    @classmethod
    def join(cls, folds: Sequence[dict[str, list]]) -> Self:
        names = [name for name in folds[0] if all(name in fold for fold in folds)]
        return cls(**{name: [x for fold in folds for x in fold[name]] for name in names})

    @property
    def right(self) -> Bool[np.ndarray, " examples"]:
        return np.array([a == b for a, b in zip(self.labels, self.guesses, strict=True)])
