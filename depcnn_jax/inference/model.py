"""A trained model."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float

from depcnn_jax.inference.explaining.attribution import NodeValues, attribute
from depcnn_jax.inference.explaining.explanations import ExplainedText, Explanation, Explanations
from depcnn_jax.inference.inspection import Inspection, inspect_trees
from depcnn_jax.inference.linear.model import CORRECTIONS, LinearModel
from depcnn_jax.inference.networks import Networks
from depcnn_jax.inference.predictor import Predictor, Ranked, TextsOrPairs
from depcnn_jax.inference.readings import Readings
from depcnn_jax.inference.spans.queries import queries
from depcnn_jax.inference.usage import usage
from depcnn_jax.inputs.fingerprints import LearntRows
from depcnn_jax.inputs.mean_vectors import mean_vectors, unit_rows
from depcnn_jax.inputs.parsers.base import checked
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.text.chunks import chunks
from depcnn_jax.support.forks import refuse_forked_process
from depcnn_jax.support.sparse import SparseRows
from depcnn_jax.tasks.base import Task
from depcnn_jax.tasks.matching import MatchTask, Rank
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.trees.corpus import Corpus
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import SPAN_FEATURES, Text, Tree

MAX_EXPLAINED = 1000

_T = TypeVar("_T", bound=Task)


@dataclasses.dataclass(frozen=True, eq=False)
class Model(Predictor):
    """A trained model, as `load` returns it.

    docs/reference.md lists its public members.

    Attributes:
        learnt: The rows that it and its ancestors have learnt.
        held_out: The labelled rows that it and its ancestors were scored on in training.
        dev_rows: Those of a `data.dev` file among them, which chose its epoch and calibration.
        is_solvable: Whether it is from a release whose stored vectors could be solved for the
            training texts. `scrubbed` mends that before it is copied.
        teacher_source: Where the teacher of its unlabelled rows came from, if it had one.
    """

    fitted_task: Task
    learnt: LearntRows = dataclasses.field(default_factory=LearntRows, repr=False)
    held_out: LearntRows = dataclasses.field(default_factory=LearntRows, repr=False)
    dev_rows: LearntRows = dataclasses.field(default_factory=LearntRows, repr=False)
    is_solvable: bool = dataclasses.field(default=False, repr=False)
    teacher_source: str = dataclasses.field(default="", repr=False)

    def explain(self, texts: TextsOrPairs) -> Explanations:
        """Shows why each text or pair gets its prediction. The result displays in a notebook."""
        if not self.is_explainable:
            raise UserError(
                "a paragraph vector is no sum over words; explain another kind of model"
            )
        examples = self._checked(texts)
        if len(examples) > MAX_EXPLAINED:
            raise UserError(f"the limit is {MAX_EXPLAINED:,} texts or pairs; explain fewer at once")
        if not self.fitted_task.marked_spans:
            return self.explain_trees(self.parser.parse_groups(examples))
        asked = list(queries(examples, self.parser, order=self.fitted_task.span_order))
        explanations = self.explain_trees(self.parser.parse_groups([(q.text,) for q in asked]))
        return Explanations(
            dataclasses.replace(explanation, marks_error=query.refusal.get("marks_error"))
            for explanation, query in zip(explanations, asked, strict=True)
        )

    @property
    def is_explainable(self) -> bool:
        return all(component.is_explainable for component in self.components)

    def explain_trees(self, examples: Sequence[Sequence[Tree]]) -> Explanations:
        refuse_forked_process()
        task = self.fitted_task
        texts = self.preprocessor.read(examples)
        results = task.results(self.logits(texts))
        attributions = self._attributions(texts)
        explanations = Explanations()
        for parsed, trees, result, (values, overlap) in zip(
            examples, texts.trees, results, attributions, strict=True
        ):
            seen = map(self.preprocessor.seen, trees)
            explained = functools.partial(ExplainedText.of, marked_spans=task.marked_spans)
            answered = result["prediction"] is not None
            explanation = Explanation(
                result["prediction"],
                result["probabilities"] if task.has_probabilities else None,
                list(map(explained, task.roles, parsed, seen, values)) if answered else [],
                overlap if answered and self.preprocessor.overlap else None,
                measure=task.explained_as,
            )
            explanations.append(explanation)
        return explanations

    def _attributions(self, texts: Texts) -> Iterator[tuple[list[NodeValues], float]]:
        """Where excerpts were read, a word adds what it does in those that gave the labels."""
        task = self.fitted_task
        readings = Readings.of(task, texts)
        of_whole_texts = attribute(task, self.networks, self.linear, texts)
        if not (isinstance(task, MultiLabel) and readings.has_excerpts):
            yield from of_whole_texts
            return
        logits = self.replace(fitted_task=task.replace(excerpt_size=None)).logits(readings.texts)
        deciding = list(readings.deciding(task, logits))
        trees = [readings.texts.trees[row] for rows in deciding for row in rows]
        of_readings = attribute(task, self.networks, self.linear, Texts(trees, self.preprocessor))
        for ([values], overlap), rows in zip(of_whole_texts, deciding, strict=True):
            total = np.zeros_like(values["contributions"])
            for start, ([part], _) in zip(readings.first_nodes[rows], of_readings, strict=False):
                shown = part["contributions"][: max(len(total) - start, 0)]
                total[start : start + len(shown)] += shown
            yield [values | {"contributions": total}], overlap

    def embed(self, texts: Iterable[Text]) -> Float[np.ndarray, "texts width"]:
        """Returns one vector for each single text, and zeros for an empty one.

        It is the encoder's output, with an ensemble's members side by side; in ranking, that for
        candidates. A blend gives the mean word vector, and then any network's, each at unit length.
        With marked spans, each one's mean word vector follows the text's.
        """
        preprocessor = self.preprocessor
        if not preprocessor.vocabulary.words:
            raise UserError("a linear baseline has no vectors; embed with another recipe's model")
        blocks = []
        # The empty text at the end gives the result its width, even with no other.
        for chunk in chunks([*checked(texts, self.parser), ""]):
            dataset = preprocessor.encode_singly(self._read_singly(chunk))
            [corpus] = dataset.corpora
            parts = list(self.networks.text_vectors(dataset)) if self.networks else []
            if any(not linear.name.startswith(CORRECTIONS) for linear in self.linear):
                parts = [mean_vectors(corpus), *_span_vectors(corpus), *map(unit_rows, parts)]
            blocks.append(np.where(corpus.lengths[:, None] > 0, np.hstack(parts), 0))
        return np.concatenate(blocks)[:-1]

    def inspect(self, texts: Iterable[Text], member: int = 0) -> list[Inspection]:
        """Returns each single text's tree, its node vectors, and all that the encoder sows.

        In ranking it is the encoder of candidates. `member` picks one of an ensemble's networks.
        """
        refuse_forked_process()
        count = len(self.networks.members) if self.networks else 0
        if not (self.networks and 0 <= member < count):
            raise UserError(f"this model has {count} networks, and no member {member}")
        trees = self._read_singly(checked(texts, self.parser))
        params = self.networks.members[member]
        return inspect_trees(self.networks.network, params, self.preprocessor, trees)

    def rank(self, query: Text, candidates: Iterable[Text]) -> list[Ranked]:
        """Sorts candidates for a query, best first. Ties keep their order; empty ones come last."""
        if not isinstance(self.fitted_task, MatchTask):
            self.require(Rank, "rank")
        return super().rank(query, candidates)

    @property
    def networks(self) -> Networks | None:
        return next((c for c in self.components if isinstance(c, Networks)), None)

    @property
    def linear(self) -> list[LinearModel]:
        return [component for component in self.components if isinstance(component, LinearModel)]

    def replace(self, **fields: Any) -> "Model":
        return dataclasses.replace(self, **fields)

    def parameter_counts(self) -> dict[str, int]:
        """Counts the weights of the `model`, and apart from those its trained `word_vectors`."""
        counts = collections.Counter(model=0, word_vectors=0)
        for component in self.components:
            counts.update(component.parameter_counts())
        return dict(counts)

    def require(self, task: type[_T], user: str) -> _T:
        """Returns the model's task if it is of that kind, and otherwise refuses to serve `user`."""
        own = self.fitted_task
        if not isinstance(own, task) or own.roles != task.roles or own.marked_spans:
            raise UserError(
                f"{user} needs a model trained with --config={task.name}, and this one "
                + usage(own)
            )
        return own

    def _read_singly(self, texts: Sequence[Text]) -> list[Tree]:
        """Parses each text as an example of its own, even for a model of pairs."""
        examples = self.parser.parse_groups(list(zip(texts)))
        return [tree for [tree] in self.preprocessor.read(examples).trees]


def _span_vectors(corpus: Corpus) -> list[Float[np.ndarray, "texts dim"]]:
    marks = (corpus.features[name] for name in SPAN_FEATURES if name in corpus.features)
    sums = (SparseRows(m, corpus.vector_rows, corpus.bounds, len(corpus.vectors)) for m in marks)
    return [unit_rows(rows @ corpus.vectors) for rows in sums]
