"""Macro F1 over classes, which may leave one out, and pools a relation's two directions."""

import collections
import re
from collections.abc import Mapping, Sequence

from depcnn_jax.inputs.labels import label_key

_DIRECTION = re.compile(r"\s*\((e1,\s*e2|e2,\s*e1)\)$", re.IGNORECASE)

Answer = tuple[str, str | None]  # A label and its prediction, if any, spelt as the classes are.


class MacroF1:
    """The mean F1 of the classes that occur as a label or a prediction, or 1 if there are none.

    `Cause(e1,e2)` and `Cause(e2,e1)` count as one class, in which the wrong direction is a wrong
    prediction, as in SemEval-2010 Task 8.

    Args:
        answers: How many examples have each label and prediction.
        other_label: A class that has no F1 of its own, such as "no relation".
        exact_labels: Whether that must be spelt just as its class is.

    >>> answers = {("a", "a"): 1, ("a", "none"): 2, ("none", "none"): 97}
    >>> MacroF1(answers, other_label="none").score
    0.5
    """

    def __init__(
        self, answers: Mapping[Answer, int], other_label: str = "", exact_labels: bool = False
    ) -> None:
        other = label_key(other_label, exact_labels) if other_label else None
        names = {name for answer in answers for name in answer if name is not None}
        self._pooled = {
            name: _DIRECTION.sub("", name)
            for name in names
            if label_key(name, exact_labels) != other
        }
        self._right, self._involved = collections.Counter[str](), collections.Counter[str]()
        for answer, count in answers.items():
            for name in self._classes_of(answer):
                self._involved[name] += count
                self._right[name] += count * (answer[0] == answer[1])
        self._f1 = {name: self._right[name] / n for name, n in sorted(self._involved.items())}
        self._total = sum(self._f1.values())

    @property
    def score(self) -> float:
        return self._total / len(self._f1) if self._f1 else 1.0

    def pseudo_values(self, answers: Sequence[Answer]) -> list[float]:
        """Returns the jackknife's value for each example, shifted so that their mean is the score.

        Intervals and tests of a mean then apply.
        """
        without = {answer: self._without(answer) for answer in dict.fromkeys(answers)}
        mean = sum(without[answer] for answer in answers) / max(len(answers), 1)
        return [self.score + (len(answers) - 1) * (mean - without[answer]) for answer in answers]

    def _classes_of(self, answer: Answer) -> list[str]:
        return [self._pooled[name] for name in answer if name in self._pooled]

    def _without(self, answer: Answer) -> float:
        """Returns the score with one example fewer."""
        total, classes = self._total, len(self._f1)
        for name, count in collections.Counter(self._classes_of(answer)).items():
            total -= self._f1[name]
            if involved := self._involved[name] - count:
                total += (self._right[name] - count * (answer[0] == answer[1])) / involved
            else:
                classes -= 1
        return total / classes if classes else 1.0
