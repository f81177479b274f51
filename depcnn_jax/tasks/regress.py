"""A number for a text, or for a pair of texts."""

import functools
import logging
from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.label_numbers import is_ambiguous
from depcnn_jax.inputs.labels import NUMBERS, as_number
from depcnn_jax.settings import BLEND, SVMS, RunSettings
from depcnn_jax.tasks.base import Logits, Scores, Task, register_task
from depcnn_jax.tasks.decoding import LARGEST_NUMBER, NumberDecoder
from depcnn_jax.tasks.evaluation.metrics import Values, pearson_pseudo_values, regression_scores
from depcnn_jax.trees.errors import UserError, check_choice

log = logging.getLogger(__name__)

_AUTO, _LINEAR, _LOG = "auto", "linear", "log"
_ENOUGH_TO_COMPARE = 10


@register_task("regress")
class Regress(Task, NumberDecoder):
    """Learns the standardised label or its logarithm, by the squared error.

    Attributes:
        label_scale: What `data.label_scale` asked for. `log_unit` tells what came of it.
        decimal_comma: Whether the training file shows that a comma marks a fraction.
    """

    label_scale: str = _LINEAR
    decimal_comma: bool = False

    goals = ("pearson", "spearman", "r2")
    label_kind = NUMBERS
    learners = (*SVMS, BLEND)

    @classmethod
    def from_settings(cls, settings: RunSettings) -> Self:
        check_choice("data.label_scale", settings.data.label_scale, (_AUTO, _LINEAR, _LOG))
        return cls(label_scale=settings.data.label_scale)

    def infer_label_format(self, examples: Sequence[Example]) -> Self:
        return self.replace(decimal_comma=any("," in example.label for example in examples))

    def read_label(self, label: str) -> float:
        number = as_number(label)
        if number is None or not abs(number) < LARGEST_NUMBER:
            raise ValueError(
                f"give a plain number below {LARGEST_NUMBER:g}, such as 3.5, with no unit, and no "
                "mark for thousands unless decimal_mark is set; or empty the cell to skip the row"
            )
        # The reader leaves such a label only in a stream for prediction, which it cannot judge.
        if "," in label and is_ambiguous(label) and not self.decimal_comma:
            whole, fraction = label.replace(",", ""), label.replace(",", ".")
            raise ValueError(f"write either {whole} or {fraction}")
        return number

    def check_variety(self, examples: Sequence[Example]) -> None:
        if not np.ptp(_labels(examples)):
            raise UserError(
                f"{examples[0].where}: the label is {examples[0].label:g}, and so is that of every "
                "other row; add rows with other numbers, or name another data.label_column"
            )

    def collect_classes(self, examples: Sequence[Example]) -> Self:
        labels = _labels(examples)
        row = _outlier(labels)
        if row is not None and np.isclose(labels[row], np.delete(labels, row).sum(), rtol=1e-3):
            raise UserError(
                f"{examples[row].where}: the label is the total of the others; delete that row"
            )
        task = self
        if self.label_scale == _LOG or (self.label_scale == _AUTO and _spans_magnitudes(labels)):
            task = self.replace(log_unit=min(abs(labels[labels != 0]), default=1.0) / 2)
        if (row := _outlier(task.transformed(labels))) is not None:
            message = "%s: the label %g is so far from the others that it outweighs them all"
            log.warning(message, examples[row].where, labels[row])
        return task

    def fit(self, examples: Sequence[Example]) -> Self:
        labels = _labels(examples)
        values = self.transformed(labels)
        scale = values.std() if np.ptp(values) else 1.0
        return self.replace(mean=values.mean(), scale=scale, limits=[labels.min(), labels.max()])

    def warm_start(self, earlier: Self) -> Self:
        """Keeps the earlier model's scale, on which alone its logits have their meaning."""
        theirs = _LOG if earlier.log_unit else _LINEAR
        if self.label_scale not in (_AUTO, theirs):
            raise UserError(
                f"the model of init_from has a {theirs} scale, and data.label_scale is "
                f"{self.label_scale}; set it to {_AUTO}, or leave out init_from and use all rows"
            )
        if self.log_unit and not earlier.log_unit:
            _warn_of_linear_scale(earlier)
        limits = [*self.limits, *earlier.limits]
        return self.replace(
            log_unit=earlier.log_unit,
            mean=earlier.mean,
            scale=earlier.scale,
            limits=[min(limits), max(limits)],
        )

    def choose_thresholds(self, examples: Sequence[Example], logits: Logits) -> Self:
        """Widens the limits to dev's labels, since a blend learns from those rows too."""
        labels = [*self.limits, *_labels(examples)]
        return self.replace(limits=[min(labels), max(labels)])

    def targets(self, examples: Sequence[Example]) -> Values:
        return ((self.transformed(_labels(examples)) - self.mean) / self.scale).astype(np.float32)

    def loss(
        self, logits: Float[Array, "examples 1"], targets: Float[Array, " examples"]
    ) -> Float[Array, " examples"]:
        return (logits[:, 0] - targets) ** 2 / 2

    def negative_log_likelihood(
        self, logits: Float[Array, "examples 1"], targets: Float[Array, " examples"]
    ) -> Float[Array, ""]:
        """Takes the errors as normal, with the variance that makes them likeliest."""
        variance = 2 * self.loss(logits, targets).sum() / max(len(targets), 1)
        return len(targets) * jnp.log(variance + 1e-6) / 2

    @property
    def explained_as(self) -> str:
        if self.log_unit:
            return "the natural logarithm of the predicted number, so that 0.69 doubles it"
        return "the predicted number"

    def explained(
        self, logits: Float[Array, "examples 1"], final: Float[Array, "examples 1"]
    ) -> Float[Array, " examples"]:
        return self.scale * logits[:, 0]

    def scores(self, examples: Sequence[Example], logits: Logits) -> Scores:
        """`mae` is in the label's own units on either scale."""
        predictions, labels = self.predictions(logits), _labels(examples)
        scores = regression_scores(self.transformed(predictions), self.transformed(labels))
        if self.log_unit:
            scores["mae"] = float(abs(predictions - labels).mean())
            scores["within_twofold"] = float(self.within_twofold(predictions, labels).mean())
        return scores

    def within_twofold(self, predictions: Values, labels: Values) -> Bool[np.ndarray, " examples"]:
        """On a log scale, marks the predictions that lie from half their label to twice it."""
        return abs(self.transformed(predictions) - self.transformed(labels)) <= np.log(2)

    def predicted_and_true(
        self, examples: Sequence[Example], logits: Logits
    ) -> tuple[Values, Values]:
        """Returns both on the scale on which they are scored."""
        return self.transformed(self.predictions(logits)), self.transformed(_labels(examples))

    def outcomes(self, examples: Sequence[Example], logits: Logits) -> list[float]:
        return pearson_pseudo_values(*self.predicted_and_true(examples, logits)).tolist()

    def errors(self, examples: Sequence[Example], logits: Logits) -> Int[np.ndarray, " wrong"]:
        """Returns the places of the errors, the largest first."""
        misses = np.abs(np.subtract(*self.predicted_and_true(examples, logits)))
        return np.argsort(-misses, kind="stable")[: np.count_nonzero(misses)]


@register_task("pair_regress")
class PairRegress(Regress):
    """Gives a pair a number, such as how alike its texts are."""

    roles = ("text1", "text2")


def _labels(examples: Sequence[Example]) -> Values:
    return np.array([example.label for example in examples], float)


def _spans_magnitudes(labels: Values) -> bool:
    """Tells whether labels are amounts, such as prices or counts, whose errors count as ratios.

    Zeros and a few negative amounts, such as refunds, do not decide it, and nor do stray values.
    """
    is_proportion = 0.5 < labels.max() <= 1  # Then 0.001 is hardly further from 0.1 than 0.01 is.
    if is_proportion or np.mean(labels < 0) > 0.05:
        return False
    amounts = np.sort(labels[labels > 0])
    strays = max(len(amounts) // 100, 1)
    if len(amounts := amounts[strays:-strays]) < 2:
        return False
    # Labels that are spread evenly from 0 up span about a hundredfold too, but have no long tail.
    has_long_tail = amounts.mean() > 1.5 * np.median(amounts)
    return bool(amounts[-1] / amounts[0] >= (100 if has_long_tail else 1000))


def _outlier(values: Values) -> int | None:
    """Returns the place of a value that outweighs all the others in the squared error."""
    squares = (values - np.median(values)) ** 2
    is_found = len(values) > _ENOUGH_TO_COMPARE and squares.max() > 0.8 * squares.sum()
    return int(squares.argmax()) if is_found else None


@functools.lru_cache(1)  # A run fits its task several times.
def _warn_of_linear_scale(earlier: Regress) -> None:
    log.warning(
        "The labels span orders of magnitude, but the model of init_from keeps its linear scale, "
        "on which small ones are far off; leave out init_from, and train on all rows"
    )
