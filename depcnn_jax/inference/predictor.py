"""From texts to results: the part of a trained model that needs no JAX, which an export ships."""

import collections
import copy
import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from depcnn_jax.inference.abstention import Abstention
from depcnn_jax.inference.component import Component
from depcnn_jax.inference.familiarity import DriftCheck, Familiarity
from depcnn_jax.inference.readings import Readings
from depcnn_jax.inference.spans.queries import order_fault, queries
from depcnn_jax.inference.spans.terms import Terms, as_terms
from depcnn_jax.inputs.parsers.base import Parser, checked
from depcnn_jax.inputs.preprocessor import Preprocessor, Texts
from depcnn_jax.inputs.text.brackets import word_spans
from depcnn_jax.inputs.text.chunks import CHUNK_CHARACTERS, chunks, never_paused
from depcnn_jax.settings import NETWORK
from depcnn_jax.support.errors import located
from depcnn_jax.tasks.decoding import Decoder, Logits, MatchDecoder, Result
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text, as_string, tree_stats

log = logging.getLogger(__name__)

TextsOrPairs = Iterable[Text] | Iterable[Sequence[Text]]


class Ranked(TypedDict):
    """A candidate, its place in the list that was given, and its score."""

    candidate: Text
    index: int
    score: float | None


class ResultOptions(NamedTuple):
    """What results hold. `Model.predict` explains each."""

    min_confidence: float = 0.0
    min_familiarity: float = 0.0
    top: int | None = None
    tree_stats: bool = False
    model_id: bool = False
    terms: Iterable[str] | Terms | None = None


_PLAIN = ResultOptions()


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor:
    """Parses and featurizes texts, adds up its components' logits, and decodes them.

    Attributes:
        fitted_task: What the logits stand for, with its calibration.
        parser: The parser that texts go through.
        preprocessor: The `model.*` settings, and all that was fitted on the training texts.
        components: Networks and linear models, whose weighted logits add up to the model's.
        familiarity: Rates new texts. A model that had no dev rows to fit it on has none.
        id: Tells a saved model from every other. It is empty until the model has been loaded.
        abstention: When it gives no prediction, if `calibrate` saved it.
    """

    fitted_task: Decoder
    parser: Parser = dataclasses.field(repr=False)
    preprocessor: Preprocessor = dataclasses.field(repr=False)
    components: Sequence[Component] = ()
    familiarity: Familiarity | None = dataclasses.field(default=None, repr=False)
    id: str = ""
    abstention: Abstention | None = None

    @property
    def task(self) -> str:
        """The config key `task`, such as `classify`."""
        return self.fitted_task.name

    @property
    def classes(self) -> Sequence[str]:
        return list(getattr(self.fitted_task, "classes", ()))

    @property
    def threshold(self) -> float | None:
        """For duplicates, the least score of a match, as chosen on dev."""
        return getattr(self.fitted_task, "threshold", None)

    def predict(
        self,
        texts: TextsOrPairs,
        min_confidence: float = 0.0,
        *,
        min_familiarity: float = 0.0,
        top: int | None = None,
        tree_stats: bool = False,
        model_id: bool = False,
        terms: Iterable[str] | None = None,
    ) -> list[Result]:
        """Gives one result for each text, or for each pair of texts, in order.

        A result has the `prediction` and the `familiarity`, and with classes their `probabilities`
        and a pair's `score`. All are None if a text is empty. A result with no prediction has a
        `reason`, and one whose typos were read as other words has their `corrections`.

        A model of marked spans adds the `span`, with its `start` and `end` in the text without
        tags, and for a second one `span2`, `start2` and `end2`.

        Args:
            texts: Strings, lists of words or trees; for a model of pairs, pairs of those.
            min_confidence: Where no class is this likely, the prediction is None.
            min_familiarity: Likewise below this familiarity, as is about this proportion of texts
                that are like the training ones.
            top: Keeps only so many of the `probabilities`, the largest first.
            tree_stats: Adds the `length` in words, and the `depth` of the tree.
            model_id: Adds the model's `id`.
            terms: Words for a model of spans to look for. Each occurrence, or each ordered pair in
                a sentence, then gets a result, whose `index` is its text's place in `texts`.
        """
        options = ResultOptions(min_confidence, min_familiarity, top, tree_stats, model_id, terms)
        self.check(options)
        return list(self.stream(self._checked(texts), options))

    def rank(self, query: Text, candidates: Iterable[Text]) -> list[Ranked]:
        """Sorts candidates for a query, best first. Ties keep their order; empty ones come last."""
        if not isinstance(self.fitted_task, MatchDecoder):
            raise UserError(f"rank needs a model of rank or duplicates, and not of {self.task}")
        checked([query], self.parser, "query")
        texts = checked(candidates, self.parser, "candidate")
        results = enumerate(self.stream((query, text) for text in texts))
        ranked = [Ranked(candidate=texts[i], index=i, score=row["score"]) for i, row in results]
        return sorted(ranked, key=lambda row: 1 if row["score"] is None else -row["score"])

    @property
    def networks(self) -> Any:
        return next((c for c in self.components if c.name == NETWORK), None)

    def logits(self, texts: Texts) -> Logits:
        """Adds up the components' weighted logits. An example with an empty text gets NaN."""
        return self._start_logits(texts)()

    def _start_logits(self, texts: Texts) -> Callable[[], Logits]:
        """Featurizes and starts each component, and returns a function that waits for them."""
        components = self.components if len(texts) else ()
        readings = Readings.of(self.fitted_task, texts)
        running = [component.start(component.featurize(readings.texts)) for component in components]

        def wait() -> Logits:
            total = np.zeros((len(readings.texts), self.fitted_task.outputs), np.float32)
            for component, batches in zip(components, running, strict=True):
                total += component.weight * np.concatenate(list(batches))
            total = readings.by_example(total)
            total[texts.has_empty_text] = np.nan
            return total

        return wait

    def check(self, options: ResultOptions) -> None:
        """Refuses options that are out of range, or that this model has nothing to apply to."""
        for name in ("min_confidence", "min_familiarity"):
            least = getattr(options, name)
            if not 0 <= least <= 1:
                raise UserError(f"{name} is {least}; make it from 0 to 1")
        if options.top is not None and options.top < 1:
            raise UserError(f"top is {options.top}; make it at least 1")
        if options.min_confidence and not self.fitted_task.has_confidence:
            raise UserError(f"the task {self.task} gives no confidence; leave out min_confidence")
        if options.top and not self.fitted_task.has_probabilities:
            raise UserError(f"the task {self.task} gives no probabilities; leave out top")
        if options.terms is not None and not self.fitted_task.marked_spans:
            raise UserError(f"the task {self.task} reads no marked spans; leave out terms")
        if options.min_familiarity and not self.familiarity:
            raise UserError(
                "this model has no familiarity, as it had no dev rows to fit one on; train it "
                "again, or leave out min_familiarity"
            )

    def results(
        self, texts: Texts, logits: Logits, options: ResultOptions = _PLAIN
    ) -> list[Result]:
        """Returns the result of each example, given its logits."""
        task = self.fitted_task
        results = task.results(logits)
        is_empty = np.isnan(logits).any(1)
        refusals = {}  # Where several reasons hold, the last is given.
        if options.min_confidence and (confidence := task.confidence(logits)) is not None:
            refusals["low_confidence"] = confidence < options.min_confidence
        familiarity = self.familiarity(task, texts, logits) if self.familiarity else None
        if familiarity is not None:
            refusals["unfamiliar"] = familiarity < options.min_familiarity
            for result, value, empty in zip(results, familiarity.tolist(), is_empty, strict=True):
                result["familiarity"] = None if empty else value
        if self.abstention:
            for reason, is_refused in self.abstention.refusals(task, logits, familiarity).items():
                refusals[reason] = is_refused | refusals.pop(reason, False)
        refusals["empty_text"] = is_empty
        for reason, is_refused in refusals.items():
            for row in np.flatnonzero(is_refused):
                results[row] |= {"prediction": None, "reason": reason}

        for result, corrections in zip(results, texts.corrections, strict=False):
            if corrections:
                result["corrections"] = dict(corrections)
        if options.tree_stats:
            for result, trees in zip(results, texts.trees, strict=True):
                result |= tree_stats(trees)
        if self.preprocessor.labels_nodes:
            for result, nodes in zip(results, self._node_results(texts), strict=True):
                result["nodes"] = nodes or None
        if options.top:
            for row in np.flatnonzero(~is_empty):
                results[row]["probabilities"] = likeliest(results[row], options.top)
        if options.model_id:
            for result in results:
                result["model_id"] = self.id
        return results

    def _node_results(self, texts: Texts) -> Iterator[list[Result]]:
        assert self.networks
        by_text = self.networks.node_logits(texts.dataset)
        classes = self.classes
        for [tree], logits in zip(texts.trees, by_text, strict=True):
            nodes = zip(word_spans(self.preprocessor.seen(tree)), logits.argmax(1), strict=False)
            yield [{"start": a, "end": b, "prediction": classes[best]} for (a, b), best in nodes]

    def stream(
        self,
        examples: Iterable[Sequence[Text]],
        options: ResultOptions = _PLAIN,
        paused: Callable[[], bool] = never_paused,
    ) -> Iterator[Result]:
        """Yields each example's result, or with `terms` its results, in constant memory."""
        if not self.fitted_task.marked_spans:
            yield from self._stream(examples, options, paused)
            return
        terms = None if options.terms is None else as_terms(options.terms)
        asked = queries(examples, self.parser, terms, self.fitted_task.span_order)
        behind, ahead = itertools.tee(asked)
        results = self._stream(((query.text,) for query in ahead), options, paused)
        for result, query in zip(results, behind, strict=True):
            yield {**query.names, **result, **query.refusal}

    def _stream(
        self, examples: Iterable[Sequence[Text]], options: ResultOptions, paused: Callable[[], bool]
    ) -> Iterator[Result]:
        drift = DriftCheck()
        for texts, logits in self.stream_logits(examples, paused):
            results = self.results(texts, logits, options)
            drift.add(result.get("familiarity") for result in results)
            yield from results
        drift.warn()

    def stream_logits(
        self, examples: Iterable[Sequence[Text]], paused: Callable[[], bool] = never_paused
    ) -> Iterator[tuple[Texts, Logits]]:
        """Yields the examples as they were read, and their logits, a chunk at a time.

        While `paused` says that the next example would be waited for, none is held back. A pair of
        spans in an order that the model has not learnt is read as an empty text.
        """
        cut = 0
        if order := self.fitted_task.span_order:
            examples = _in_order(examples, order)
        running: list[tuple[Texts, Callable[[], Logits]]] = []
        for chunk in chunks(examples, _spelt, paused, self._chunk_characters):
            texts = self.preprocessor.read(self.parser.parse_groups(chunk))
            if self.networks:
                cut += texts.dataset.cut
            running.append((texts, self._start_logits(texts)))
            # The network works on one chunk while the next is read.
            while len(running) > (0 if paused() else 1):
                earlier, finish = running.pop(0)
                yield earlier, finish()
        yield from ((texts, finish()) for texts, finish in running)
        if cut:
            log.warning(self.preprocessor.describe_cut(cut))

    @functools.cached_property
    def lenient_parser(self) -> Parser:
        """Checks all of a text but its marks, since bad ones cost only their own result."""
        parser = copy.copy(self.parser)
        parser.marked_spans = 0
        return parser

    @property
    def _chunk_characters(self) -> int:
        return CHUNK_CHARACTERS

    def _checked(self, texts: TextsOrPairs) -> Sequence[Sequence[Text]]:
        if self.fitted_task.is_for_pairs():
            return [self._checked_pair(number, pair) for number, pair in enumerate(texts, 1)]
        return [(text,) for text in checked(texts, self.lenient_parser)]  # type: ignore[arg-type]

    def _checked_pair(self, number: int, pair: Any) -> list[Text]:
        with located(f"pair {number}"):
            check_pair(pair)
            return checked(pair, self.parser)


def _in_order(examples: Iterable[Sequence[Text]], order: int) -> Iterator[Sequence[Text]]:
    faults = collections.Counter[str]()
    for [text] in examples:
        faults[fault := order_fault(text, order)] += 1
        yield ("" if fault else text,)
    for fault in filter(None, faults):
        log.warning("%d rows get no prediction, as %s", faults[fault], fault)


def _spelt(texts: Sequence[Text]) -> str:
    return "".join(map(as_string, texts))


def check_pair(pair: Any) -> None:
    if not isinstance(pair, list | tuple | np.ndarray) or len(pair) != 2:
        raise UserError(f"expected two texts, not {pair!r:.40}; give a list of pairs")


def likeliest(result: Result, count: int) -> dict[str, float]:
    """Returns a result's largest probabilities, the largest first."""
    probabilities = result["probabilities"] or {}
    names = sorted(probabilities, key=probabilities.__getitem__, reverse=True)
    return {name: probabilities[name] for name in names[:count]}
