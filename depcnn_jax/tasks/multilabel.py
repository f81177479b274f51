"""Any number of labels for a text."""

import collections
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from depcnn_jax.inputs.example import Example, plain
from depcnn_jax.inputs.files.reader import Layout
from depcnn_jax.inputs.labels import SEPARATORS, SETS, as_list, as_set, label_key, separator_of
from depcnn_jax.inputs.text.excerpts import excerpt_size
from depcnn_jax.settings import BLEND, SVMS, RunSettings
from depcnn_jax.tasks.base import Logits, Result, Scores, register_task
from depcnn_jax.tasks.decoding import SetDecoder
from depcnn_jax.tasks.evaluation import label_sets
from depcnn_jax.tasks.evaluation.calibration import fit_temperature
from depcnn_jax.tasks.probabilities import ProbabilityTask
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)


@register_task("multilabel")
class MultiLabel(ProbabilityTask, SetDecoder):
    """Has a sigmoid and a threshold for each label.

    Attributes:
        separator: What stood between the labels in the training file's cells, if anything.
        train_only_column: The training file's, which is no label in any other file either.
        group_column: Likewise.
        several_topics: Whether it learns joined rows too, and reads long texts in excerpts too.
    """

    separator: str = ""
    train_only_column: str = ""
    group_column: str = ""
    several_topics: bool = False

    goals = ("micro_f1", "macro_f1", "likelihood")
    label_kind = SETS
    explained_as = "the log-odds of the predicted labels together, or else of the likeliest"
    options = (*ProbabilityTask.options, "train.class_weights", "model.several_topics")
    learners = (*SVMS, BLEND)

    @classmethod
    def from_settings(cls, settings: RunSettings) -> Self:
        task = super().from_settings(settings)
        return task.replace(
            train_only_column=settings.data.train_only_column,
            group_column=settings.data.group_column,
            several_topics=settings.model.several_topics,
        )

    def layout(self, options: Mapping[str, Any], **others: Any) -> Layout:
        columns = {"train_only_column": self.train_only_column, "group_column": self.group_column}
        return super().layout({**columns, **options}, **others)

    def infer_label_format(self, examples: Sequence[Example]) -> Self:
        def names_by(separator: str) -> set[str]:
            return {name for example in examples for name in as_set(example.label, separator)}

        def rows_with(separator: str) -> list[Example]:
            return [e for e in examples if separator in e.label and as_list(e.label) is None]

        separator = separator_of([example.label for example in examples])
        names = names_by(separator)
        other_separators = SEPARATORS.replace(separator, "") if separator else ""
        for other in other_separators:
            is_stray = 10 * len(rows_with(separator)) < len(rows_with(other))
            if is_stray and len(names_by(other)) < len(names):
                raise UserError(
                    f"{rows_with(separator)[0].where}: the labels have {separator!r} between them, "
                    f"and most other rows have {other!r}; use one separator throughout"
                )
        return self.replace(separator=separator, classes=sorted(names))

    def read_label(self, label: str) -> list[str]:
        """Another file may have another separator, so the first that gives known names counts."""
        if label.startswith(("{", "[{", "[[")) and as_list(label) is None:
            raise ValueError('give a list of names, as in a;b or ["a", "b"]')
        usual = as_set(label, self.separator or separator_of([label]))
        readings = (as_set(label, separator) for separator in (self.separator, *SEPARATORS))
        return next((r for r in readings if -1 not in self.class_ids(r)), usual)

    def knows_label(self, example: Example) -> bool:
        return max(self.class_ids(example.observed_labels or example.label), default=-1) >= 0

    def check_variety(self, examples: Sequence[Example]) -> None:
        if len({frozenset(example.label) for example in examples}) < 2:
            raise UserError(
                f"{examples[0].where}: every row has the same labels as this one, "
                f"{examples[0].label}; add rows with others"
            )

    def collect_classes(self, examples: Sequence[Example]) -> Self:
        labels = [name for example in examples for name in example.label]
        classes = self.names_of(labels, examples[0].source)
        return self.replace(classes=classes, thresholds=[0.5] * len(classes))

    def fit(self, examples: Sequence[Example]) -> Self:
        """Labels that mostly come together describe one message, and parts of it would mislead."""
        sizes = np.array([len(example.label) for example in examples])
        if not self.several_topics or np.sum(sizes == 1) <= np.sum(sizes > 1):
            return self
        sample = examples[:: 1 + len(examples) // 1000]
        return self.replace(excerpt_size=excerpt_size([plain(e.text) for e in sample]))

    def warm_start(self, earlier: Self) -> Self:
        task = super().warm_start(earlier)
        added = [0.5] * (task.outputs - earlier.outputs)
        return task.replace(
            thresholds=[*earlier.thresholds, *added], excerpt_size=earlier.excerpt_size
        )

    def targets(self, examples: Sequence[Example]) -> label_sets.Truth:
        """Marks each example's labels. A name that is not one of the `classes` is left out."""
        table = np.zeros((len(examples), self.outputs + 1), np.float32)
        unobserved = {
            observed: np.setdiff1d(np.arange(self.outputs), self.class_ids(observed))
            for observed in {example.observed_labels for example in examples}
            if observed is not None
        }
        for row, example in zip(table, examples, strict=True):
            if example.observed_labels is not None:
                row[unobserved[example.observed_labels]] = np.nan
        rows = np.repeat(np.arange(len(examples)), [len(example.label) for example in examples])
        table[rows, self.class_ids(name for e in examples for name in e.label)] = 1
        return table[:, :-1]

    def unobserved_outputs(self, examples: Sequence[Example]) -> list[int]:
        return np.flatnonzero(np.isnan(self.targets(examples)).all(0)).tolist()

    def loss(
        self, logits: Float[Array, "examples labels"], targets: Float[Array, "examples labels"]
    ) -> Float[Array, " examples"]:
        losses = optax.sigmoid_binary_cross_entropy(logits, targets == 1)
        return losses.sum(1, where=~jnp.isnan(targets))

    def calibrate(self, examples: Sequence[Example], logits: Logits) -> Self:
        # A sigmoid is a softmax over two classes, of which the first has the logit 0.
        present = np.nan_to_num(logits).ravel()
        two_classes = np.stack([np.zeros_like(present), present], 1)
        classes = np.nan_to_num(self.targets(examples), nan=-1).ravel().astype(int)
        tempered = self.replace(temperature=fit_temperature(two_classes, classes))
        return tempered.choose_thresholds(examples, logits)

    def choose_thresholds(self, examples: Sequence[Example], logits: Logits) -> Self:
        """Chooses each label's threshold. One that no example observes keeps its own."""
        rows = np.nan_to_num(self.probabilities(logits))
        thresholds = label_sets.best_thresholds(rows, self.targets(examples))
        for label in self.unobserved_outputs(examples):
            thresholds[label] = self.thresholds[label]
        return self.replace(thresholds=thresholds)

    def explained(
        self, logits: Float[Array, "examples labels"], final: Float[Array, "examples labels"]
    ) -> Float[Array, " examples"]:
        predicted = jax.nn.sigmoid(final / self.temperature) >= np.array([self.thresholds])
        likeliest = jax.nn.one_hot(final.argmax(1), self.outputs, dtype=bool)
        chosen = predicted | likeliest & ~predicted.any(1, keepdims=True)
        return (logits / self.temperature).sum(1, where=chosen)

    def scores(self, examples: Sequence[Example], logits: Logits) -> Scores:
        return self.scores_in_chunks([(examples, logits)])

    def scores_in_chunks(
        self, chunks: Iterable[tuple[Sequence[Example], Logits]], name: str = ""
    ) -> Scores:
        scorer = label_sets.SetScorer(self.thresholds)
        unknown = collections.Counter[str]()
        for examples, logits in chunks:
            others = self._unknown(examples)
            unknown.update(label for labels in others for label in labels)
            keys = [[label_key(label, self.exact_labels) for label in row] for row in others]
            scorer.add(np.nan_to_num(self.probabilities(logits)), self.targets(examples), keys)
        if name and unknown:
            labels = ", ".join(repr(label) for label, _ in unknown.most_common(5))
            message = "%s: %d labels count as missed, as training never saw them (%s)"
            log.warning(message, name, unknown.total(), labels)
        return scorer.scores()

    def outcomes(self, examples: Sequence[Example], logits: Logits) -> list[float]:
        targets = self.targets(examples)
        predicted = (self.probabilities(logits) >= self.thresholds) & ~np.isnan(targets)
        truth = targets == 1
        sizes = predicted.sum(1) + truth.sum(1) + [*map(len, self._unknown(examples))]
        return label_sets.f1_pseudo_values((predicted & truth).sum(1), sizes).tolist()

    def scored_predictions(self, examples: Sequence[Example], logits: Logits) -> list[Any]:
        is_observed = ~np.isnan(self.targets(examples))
        return [
            names and [name for name, n in zip(names, self.class_ids(names), strict=True) if row[n]]
            for names, row in zip(
                super().scored_predictions(examples, logits), is_observed, strict=True
            )
        ]

    def errors(self, examples: Sequence[Example], logits: Logits) -> Int[np.ndarray, " wrong"]:
        """Those with the largest loss come first."""
        wrong = super().errors(examples, logits)
        rows = self.probabilities(logits)[wrong]
        truth = self.targets(examples)[wrong]
        likelihoods = np.where(truth == 1, rows, 1 - rows).prod(1, where=~np.isnan(truth))
        return wrong[np.argsort(likelihoods, kind="stable")]

    def shown_label(self, example: Example) -> Any:
        if isinstance(example.label, str):  # It could not be read.
            return example.label
        return sorted(set(self.spelt_as_classes(example.label)))

    def record(self, example: Example, result: Result) -> Result:
        """Adds the labels that are not observed in the example, as no score counts those."""
        record = super().record(example, result)
        if example.observed_labels and (unobserved := self.unobserved_outputs([example])):
            record["unjudged"] = [self.classes[label] for label in unobserved]
        return record

    def _unknown(self, examples: Sequence[Example]) -> list[list[str]]:
        ids = iter(self.class_ids(name for e in examples for name in e.label))
        return [[name for name in example.label if next(ids) < 0] for example in examples]
