"""How each task's results are shown: in the report, in the summary and in tables."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from depcnn_jax.inference.usage import for_task
from depcnn_jax.inputs.example import plain
from depcnn_jax.inputs.files.columns import Number
from depcnn_jax.inputs.labels import as_set
from depcnn_jax.inputs.splits import number_texts
from depcnn_jax.support.json_text import to_json
from depcnn_jax.tasks.base import Logits, Result, Task
from depcnn_jax.tasks.evaluation import error_analysis
from depcnn_jax.tasks.evaluation.calibration import Reliability, coverage
from depcnn_jax.tasks.evaluation.error_analysis import PerExampleResults
from depcnn_jax.tasks.evaluation.pairs import rankings, trec_lines
from depcnn_jax.tasks.evaluation.significance import PROPORTION, UNBOUNDED, Range, wilson_interval
from depcnn_jax.tasks.matching import MatchTask, Rank
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.tasks.regress import Regress
from depcnn_jax.tasks.softmax import SoftmaxTask

_MOST_PLOTTED = 2000
_RESULTS_AT_ONCE = 1000  # Each holds every class's probability.
_PROPORTIONS = (
    *("accuracy", "binary_accuracy", "f1", "micro_f1", "macro_f1"),
    *("likelihood", "calibration_error", "qtp", "qtn", "threshold"),
    *("map", "mrr", "clean_map", "clean_mrr"),
)
_NUMBER_RANGES: Mapping[str, Range] = {
    "pearson": (-1, 1),
    "spearman": (-1, 1),
    "r2": (-math.inf, 1),
    "mae": (0, math.inf),
    "within_twofold": PROPORTION,
}


@dataclasses.dataclass(frozen=True)
class Presentation:
    """Shows the results of any task, a user's own too.

    Attributes:
        file_names: The further files that a workdir gets from `files`.
        ranges: What each of the shipped task's scores can be.
    """

    task: Any

    file_names: ClassVar[tuple[str, ...]] = ()
    ranges: ClassVar[Mapping[str, Range]] = {}

    def score_range(self, score: str) -> Range:
        """Returns what a score can be. A user's own can be anything, unless its task says not."""
        is_proportion = self.task.outcomes_are_proportions and score == self.task.goals[0]
        return self.ranges.get(score, PROPORTION if is_proportion else UNBOUNDED)

    def cells(self, result: Result) -> dict[str, Any]:
        """Returns a result as the columns that a CSV file gets."""
        return {
            name: to_json(value) if isinstance(value, list | dict) else value
            for name, value in result.items()
        }

    def prediction_cells(self, logits: Logits) -> list[Any]:
        """Returns each prediction as a table spells it."""
        chunks = np.array_split(logits, math.ceil(len(logits) / _RESULTS_AT_ONCE))
        results = (result for chunk in chunks for result in self.task.results(chunk))
        return [self.cells(result)["prediction"] for result in results]

    def report_section(self, results: PerExampleResults) -> tuple[str, dict[str, Any]]:
        """Returns the template of the task's part of the report, and its values."""
        return "tables.html", {"tables": self.task.tables(results.labels, results.guesses)}

    def metrics(self, results: PerExampleResults) -> dict[str, Any]:
        """Returns the task's own entries of `metrics.json`."""
        return {}

    def summary(self, metrics: Mapping[str, Any]) -> list[str]:
        """Returns the task's own lines of what a run prints."""
        return []

    def by_length(self, results: PerExampleResults) -> list[dict[str, Any]]:
        """Returns the accuracy in bands of length, if predictions are right or wrong."""
        return []

    def row_scores(self, results: PerExampleResults) -> tuple[str, Sequence[float]]:
        """Returns the name of a score that is a mean over examples, and each example's value."""
        return self.task.goals[0], results.outcomes

    def files(self, records: Sequence[Result]) -> dict[str, str]:
        """Returns the content of each of `file_names`, from the lines of `predictions.jsonl`."""
        return {}


class _Probabilities(Presentation):
    ranges = dict.fromkeys(_PROPORTIONS, PROPORTION)

    def cells(self, result: Result) -> dict[str, Any]:
        probabilities = result["probabilities"] or {}
        numbers = {}
        if self.task.has_confidence:
            numbers["confidence"] = max(probabilities.values(), default=None)
        if isinstance(self.task, MatchTask):
            numbers["score"] = probabilities.get("1")
        else:
            numbers |= {
                f"probability_{name}": probabilities.get(name) for name in self.task.classes
            }
        shown = {column: None if n is None else Number(f"{n:.8f}") for column, n in numbers.items()}
        return {"prediction": result["prediction"], **shown}

    def row_scores(self, results: PerExampleResults) -> tuple[str, Sequence[float]]:
        return "accuracy", results.right.tolist()


class _Classes(_Probabilities):
    def report_section(self, results: PerExampleResults) -> tuple[str, dict[str, Any]]:
        labels, predictions = results.labels, results.guesses
        reliability = Reliability()
        reliability.add(np.array(results.confidence), results.right)
        return "classes.html", {
            "classes": error_analysis.by_class(labels, predictions),
            "confusion": error_analysis.confusion(labels, predictions),
            "confused": error_analysis.confused_pairs(labels, predictions),
            "lengths": self.by_length(results),
            "calibration": [(band["confidence"], band["accuracy"]) for band in reliability.bands()],
            "band_sizes": [band["rows"] / len(labels) for band in reliability.bands()],
            "calibration_error": reliability.error(),
        }

    def metrics(self, results: PerExampleResults) -> dict[str, Any]:
        classes = error_analysis.by_class(results.labels, results.guesses)
        known = [row for row in classes if row["name"] in self.task.classes]
        return {
            "coverage": coverage(np.array(results.confidence), results.right, results.cluster_ids),
            "seldom_predicted": error_analysis.seldom_predicted(known),
        }

    def summary(self, metrics: Mapping[str, Any]) -> list[str]:
        if isinstance(self.task, MatchTask):
            return []
        lines = [
            "",
            "--min_confidence  answered  right of answered  accuracy on test (95% interval)",
        ]
        for row in metrics["coverage"]:
            right = round(row["accuracy"] * row["rows"])
            low, high = row.get("accuracy_interval") or wilson_interval(right, row["rows"])
            counts = f"{right:,} of {row['rows']:,}"
            lines.append(
                f"{row['min_confidence']:>16}  {row['coverage']:8.1%}  {counts:>17}  "
                f"{row['accuracy']:6.1%} ({low:.1%} to {high:.1%})"
            )
        return lines

    def by_length(self, results: PerExampleResults) -> list[dict[str, Any]]:
        return error_analysis.by_length(np.array(results.lengths), results.right)


class _Rankings(_Classes):
    file_names = ("test.run", "test.qrels")

    def metrics(self, results: PerExampleResults) -> dict[str, Any]:
        """A ranking can be perfect though no candidate is more likely right than wrong."""
        return super().metrics(results) | {"seldom_predicted": []}

    def files(self, records: Sequence[Result]) -> dict[str, str]:
        """Returns the test part as `trec_eval` reads it."""
        ranked = rankings(
            number_texts(plain(row["query"]) for row in records),
            np.array([row["score"] or 0.0 for row in records]),
            np.array([row["label"] == "1" for row in records]),
        )
        contents = ("".join(lines) for lines in zip(*trec_lines(ranked), strict=True))
        return dict(zip(self.file_names, contents, strict=True))


class _LabelSets(_Probabilities):
    def cells(self, result: Result) -> dict[str, Any]:
        """The prediction is spelt so that it reads back as the same set."""
        names = result["prediction"] or []
        joined = ";".join(names)
        is_plain = as_set(joined, ";") == names
        cell = joined if is_plain else to_json(names)
        return super().cells(result) | {"prediction": cell}

    def metrics(self, results: PerExampleResults) -> dict[str, Any]:
        labels = error_analysis.by_label(results.labels, results.guesses)
        known = [row for row in labels if row["name"] in self.task.classes]
        return {"seldom_predicted": error_analysis.seldom_predicted(known)}

    def report_section(self, results: PerExampleResults) -> tuple[str, dict[str, Any]]:
        labels = error_analysis.by_label(results.labels, results.guesses)
        thresholds = dict(zip(self.task.classes, self.task.thresholds, strict=True))
        is_one_run = len(results.identities) == 2  # Each fold has thresholds of its own.
        return "labels.html", {"labels": labels, "thresholds": thresholds if is_one_run else {}}


class _Numbers(Presentation):
    ranges = _NUMBER_RANGES

    def summary(self, metrics: Mapping[str, Any]) -> list[str]:
        if (share := metrics["test"].get("within_twofold")) is None:
            return []
        return [
            "The labels are on a log scale, and so are pearson and r2; data.label_scale sets that.",
            f"Of the test predictions, {share:.1%} are within a factor of two of their label.",
        ]

    def row_scores(self, results: PerExampleResults) -> tuple[str, Sequence[float]]:
        predictions = [self.task.usual_label if each is None else each for each in results.guesses]
        if self.task.log_unit:
            is_near = self.task.within_twofold(predictions, results.labels)
            return "within_twofold", is_near.astype(float).tolist()
        return "mae", np.abs(np.subtract(results.labels, predictions)).tolist()

    def report_section(self, results: PerExampleResults) -> tuple[str, dict[str, Any]]:
        pairs = zip(results.labels, results.guesses, strict=True)
        points = [(label, predicted) for label, predicted in pairs if predicted is not None]
        shown = points[:: math.ceil(len(points) / _MOST_PLOTTED)]
        if unit := self.task.log_unit:
            shown = np.log10(np.maximum(shown, unit)).tolist()
        limits = np.min(shown), np.max(shown)
        return "numbers.html", {"points": shown, "limits": limits, "is_log": bool(unit)}


_PRESENTATIONS: dict[type, type[Presentation]] = {
    Task: Presentation,
    SoftmaxTask: _Classes,
    Rank: _Rankings,
    MultiLabel: _LabelSets,
    Regress: _Numbers,
}


def presentation(task: Task) -> Presentation:
    return for_task(_PRESENTATIONS, task)(task)
