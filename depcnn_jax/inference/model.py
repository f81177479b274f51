"""A trained model."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypedDict

import numpy as np
from jaxtyping import Float

from depcnn_jax.data.dataset import Dataset, Encoding
from depcnn_jax.data.tasks import RANK, Task
from depcnn_jax.errors import UserError, located
from depcnn_jax.inference import forward
from depcnn_jax.inference.attribution import attribute
from depcnn_jax.inference.labels import Labels, Prediction
from depcnn_jax.models.network import Network, Params, build_network
from depcnn_jax.reporting.explanations import ExplainedText, Explanation, Explanations
from depcnn_jax.text.parsers.base import Parser, checked
from depcnn_jax.text.tree import Text, Tree, as_string, chunks

log = logging.getLogger(__name__)

MAX_EXPLAINED = 1000

TextsOrPairs = Iterable[Text] | Iterable[Sequence[Text]]


class Ranked(TypedDict):
    """A candidate, its place in the list that was given, and its score."""

    candidate: Text
    index: int
    score: float | None


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A trained model, as `load` returns it.

    docs/reference.md lists its public members.

    Attributes:
        labels: What the network's outputs stand for.
        parser: The parser that texts go through.
        encoding: The task, the `model.*` settings, and all that was fitted on training data.
        members: The network's parameters, once for each member of an ensemble.
    """

    labels: Labels
    parser: Parser = dataclasses.field(repr=False)
    encoding: Encoding = dataclasses.field(repr=False)
    members: Sequence[Params] = dataclasses.field(repr=False)

    @property
    def task(self) -> str:
        """`classify`, `duplicates` or `rank`."""
        return self.encoding.task.name

    @property
    def classes(self) -> Sequence[str]:
        return self.labels.classes

    @property
    def threshold(self) -> float | None:
        """For duplicates, the least score of a match, as chosen on dev."""
        return self.labels.threshold

    def predict(self, texts: TextsOrPairs, min_confidence: float = 0.0) -> list[Prediction]:
        """Gives one result for each text, or for each pair of texts, in order.

        Args:
            texts: Strings, lists of words or trees; for a model of pairs, pairs of those.
            min_confidence: Where no class is this likely, the prediction is None.
        """
        check_confidence(min_confidence)
        rows = self.stream(self._checked(texts))
        return [self.labels.describe(row, min_confidence) for row in rows]

    def explain(self, texts: TextsOrPairs) -> Explanations:
        """Shows why each text or pair gets its prediction. The result displays in a notebook."""
        examples = self._checked(texts)
        if len(examples) > MAX_EXPLAINED:
            raise UserError(f"the limit is {MAX_EXPLAINED:,} texts or pairs; explain fewer at once")
        return self.explain_trees(self.parser.parse_groups(examples))

    def explain_trees(self, examples: Sequence[Sequence[Tree]]) -> Explanations:
        dataset, roles = self.encoding.encode(examples), self.encoding.task.roles
        rows = map(self.labels.describe, self.probabilities(dataset))
        found = attribute(self.network, self.members, dataset)
        seen = (map(self.encoding.seen, trees) for trees in examples)
        return Explanations(
            Explanation(
                row["prediction"],
                row["probabilities"],
                list(map(ExplainedText.of, roles, trees, values)) if row["prediction"] else [],
                overlap if row["prediction"] and self.encoding.overlap else None,
            )
            for trees, row, (values, overlap) in zip(seen, rows, found, strict=True)
        )

    def rank(self, query: Text, candidates: Iterable[Text]) -> list[Ranked]:
        """Sorts candidates for a query, best first. Ties keep their order; empty ones come last."""
        if not self.encoding.task.pairs:
            self.require(RANK, "rank")
        checked([query], self.parser, "query")
        texts = checked(candidates, self.parser, "candidate")
        rows = self.stream((query, text) for text in texts)
        ranked = [
            Ranked(candidate=texts[i], index=i, score=self.labels.describe(row)["score"])
            for i, row in enumerate(rows)
        ]
        return sorted(ranked, key=lambda row: 1 if row["score"] is None else -row["score"])

    @functools.cached_property
    def network(self) -> Network:
        return build_network(self.encoding, len(self.classes))

    def probabilities(self, dataset: Dataset) -> Float[np.ndarray, "examples classes"]:
        return forward.probabilities(self.network, self.members, dataset)

    def require(self, task: Task, user: str) -> None:
        """Refuses to serve `user` unless the model was trained for that task."""
        if self.encoding.task != task:
            raise UserError(
                f"{user} needs a model trained with --config={task.name}, and this one "
                + self.encoding.task.use
            )

    def stream(
        self, examples: Iterable[Sequence[Text]], paused: Callable[[], bool] = bool
    ) -> Iterator[Float[np.ndarray, " classes"]]:
        """Yields each example's probabilities in constant memory, with NaN if a text is empty.

        While `paused` says that the next example would be waited for, none is held back.
        """
        cut = 0
        for chunk in chunks(examples, lambda texts: "".join(map(as_string, texts)), paused):
            dataset = self.encoding.encode(self.parser.parse_groups(chunk))
            cut += dataset.cut
            yield from self.probabilities(dataset)
        if cut:
            log.warning(self.encoding.describe_cut(cut))

    def _checked(self, texts: TextsOrPairs) -> Sequence[Sequence[Text]]:
        if self.encoding.task.pairs:
            return [self._checked_pair(number, pair) for number, pair in enumerate(texts, 1)]
        return list(zip(checked(texts, self.parser)))  # type: ignore[arg-type]

    def _checked_pair(self, number: int, pair: Any) -> list[Text]:
        with located(f"pair {number}"):
            if not isinstance(pair, list | tuple | np.ndarray) or len(pair) != 2:
                raise UserError(f"expected two texts, not {pair!r:.40}; give a list of pairs")
            return checked(pair, self.parser)


def check_confidence(least: float) -> None:
    if not 0 <= least <= 1:
        raise UserError(f"min_confidence is {least}; make it from 0 to 1")
