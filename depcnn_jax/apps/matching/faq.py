"""Answers new questions from solved ones."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypedDict

import numpy as np
from jaxtyping import Bool, Float

from depcnn_jax.apps.matching.matchers import Matcher, choose_threshold, encode, parser_of
from depcnn_jax.apps.matching.pool import Pool
from depcnn_jax.apps.matching.recall import shortlist
from depcnn_jax.inputs.example import plain
from depcnn_jax.inputs.parsers.base import checked
from depcnn_jax.inputs.text.chunks import chunks, never_paused
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text, Tree, as_string

if TYPE_CHECKING:
    from depcnn_jax.inference.model import Model
    from depcnn_jax.transformer.pretrained import Pretrained

log = logging.getLogger(__name__)

MAX_SOLVED = 500_000
SHORTLIST = 20
_SURE = 0.95  # The types that are searched first have this much probability together.


class Match(TypedDict):
    """A solved question, its answer, its place among the solved ones, and its score."""

    question: str
    answer: str
    index: int
    score: float


class Answer(TypedDict):
    """The best match's answer, or None if none fits; the matches; and the question's type."""

    answer: str | None
    matches: list[Match]
    type: str | None


class Faq:
    """Solved questions, ready to be searched.

    They are parsed and encoded once, and what a model makes of them is kept in the cache.

    Args:
        model: A duplicates model, from `load`, a sentence encoder from `load_transformer`, or None
            to compare texts by how alike they are.
        questions: The solved questions. One that is empty, or whose answer is, is left out.
        answers: An answer for each.
        classifier: A model of question types. Solved questions of a new one's type come first.
        reranker: A cross-encoder, from `load_transformer`, which then scores the shortlist.
    """

    def __init__(
        self,
        model: Matcher,
        questions: Iterable[Text],
        answers: Iterable[str],
        classifier: "Model | None" = None,
        reranker: "Pretrained | None" = None,
    ) -> None:
        check_models(model, classifier, reranker)
        self._reranker = reranker
        self._model = model
        self._classifier = classifier
        self._parser = parser_of(model)
        self._questions = self._checked(questions)
        self._answers = list(answers)
        if len(self._questions) != len(self._answers):
            counts = f"{len(self._questions)} questions and {len(self._answers)} answers"
            raise UserError(f"there are {counts}; give an answer for each question")
        if not all(isinstance(answer, str) for answer in self._answers):
            raise UserError("every answer must be a string; use '' for none")
        if len(self._questions) > MAX_SOLVED:
            raise UserError(f"the limit is {MAX_SOLVED:,} solved questions; split them by topic")

        rows = enumerate(zip(self._questions, self._answers, strict=True))
        self._rows = [row for row, texts in rows if all(map(plain, texts))]
        if skipped := len(self._questions) - len(self._rows):
            log.warning("Solved questions left out for having no text or no answer: %d", skipped)
        if not self._rows:
            log.warning("There is no solved question, so no new one will be answered")
            return
        texts = [self._questions[row] for row in self._rows]
        trees = self._parser.parse(texts, cache=True)
        self._pool = encode(model, trees, keep=True)
        self._points = self._pool.points(self._pool)
        self._rescored = self._for_reranker(texts)
        self._types = self._classify(texts, trees, keep=True).argmax(1)

    def answer(
        self, questions: Iterable[Text], top: int = 3, threshold: float | None = None
    ) -> list[Answer]:
        """Returns, for each new question, the best solved ones that reach the threshold.

        Args:
            questions: The new questions.
            top: The most matches to give for each.
            threshold: Replaces the default. 0 gives matches for every question.
        """
        return list(self.stream(self._checked(questions), top, threshold))

    def stream(
        self,
        texts: Iterable[Text],
        top: int,
        threshold: float | None,
        paused: Callable[[], bool] = never_paused,
    ) -> Iterator[Answer]:
        """Does the work of `answer` in constant memory. `paused` is as in `Model.stream`."""
        check_top(top)
        threshold = choose_threshold(None if self._reranker else self._model, threshold, "answer")
        for chunk in chunks(texts, paused=paused):
            filled = [bool(self._rows and plain(text)) for text in chunk]
            asked = [text for text, ask in zip(chunk, filled, strict=True) if ask]
            answers = iter(self._answer(asked, top, threshold) if asked else ())
            for ask in filled:
                yield next(answers) if ask else Answer(answer=None, matches=[], type=None)

    def _answer(self, texts: Sequence[Text], top: int, threshold: float) -> list[Answer]:
        trees = self._parser.parse(texts)
        pool = encode(self._model, trees)
        pools = pool, self._for_reranker(texts) or pool
        probabilities = self._classify(texts, trees)
        likely = _likely_types(probabilities)
        matches: list[list[Match]] = [[] for _ in texts]
        # Even a confident prediction can be wrong, so the other types follow where none matched.
        for types in (likely, ~likely):
            rows = [row for row in range(len(texts)) if not matches[row] and types[row].any()]
            found = self._search(*pools, rows, types, top, threshold)
            for row, best in zip(rows, found, strict=True):
                matches[row] = best
        names = self._classifier.classes if self._classifier else [None]
        return [
            Answer(answer=best[0]["answer"] if best else None, matches=best, type=names[predicted])
            for best, predicted in zip(matches, probabilities.argmax(1), strict=True)
        ]

    def _search(
        self,
        pool: Pool,
        scored: Pool,
        rows: list[int],
        types: Bool[np.ndarray, "texts types"],
        top: int,
        threshold: float,
    ) -> Iterator[list[Match]]:
        """Yields the best solved questions of the marked types, for some of a pool's texts."""
        if not rows:
            return
        blocks = self._pool.points(pool).take(np.array(rows)).similarities(self._points)
        shortlists = [
            shortlist(np.where(types[row][self._types], similar, -np.inf), max(SHORTLIST, top))
            for row, similar in zip(rows, itertools.chain.from_iterable(blocks), strict=True)
        ]
        sizes = list(map(len, shortlists))
        asked, known = np.repeat(rows, sizes), self._rescored or self._pool
        scores = scored.search_scores(asked, known, np.concatenate(shortlists), top, threshold)
        for solved, its_scores in zip(
            shortlists, np.split(scores, np.cumsum(sizes)[:-1]), strict=True
        ):
            best = np.argsort(-its_scores, kind="stable")[:top]
            best = best[its_scores[best].astype(float) >= threshold]
            yield [self._match(self._rows[solved[i]], float(its_scores[i])) for i in best]

    def _for_reranker(self, texts: Sequence[Text]) -> Pool | None:
        if not self._reranker:
            return None
        from depcnn_jax.apps.matching import trained

        return trained.for_reranker(self._reranker, texts)

    def _match(self, row: int, score: float) -> Match:
        question = as_string(self._questions[row])
        return Match(question=question, answer=self._answers[row], index=row, score=score)

    def _classify(
        self, texts: Sequence[Text], trees: Sequence[Tree], keep: bool = False
    ) -> Float[np.ndarray, "texts types"]:
        """Without a classifier, every question is of one type."""
        model = self._classifier
        if not model:
            return np.ones((len(texts), 1))
        if len({(p.name, p.kind, p.cleanup) for p in (model.parser, self._parser)}) > 1:
            trees = model.parser.parse(texts, cache=keep)
        from depcnn_jax.apps.matching import trained

        return trained.type_probabilities(model, trees, keep)

    def _checked(self, questions: Iterable[Text]) -> list[Text]:
        texts = checked(questions, self._parser, "question")
        return checked(texts, self._classifier.parser, "question") if self._classifier else texts


def check_models(model: Matcher, classifier: "Model | None", reranker: "Pretrained | None") -> None:
    choose_threshold(model, 0, "answer")
    if classifier or reranker:
        from depcnn_jax.apps.matching import trained

        trained.check_kinds(classifier, reranker)


def check_top(top: int) -> None:
    if not 1 <= top <= 1000:
        raise UserError(f"top is {top}; make it from 1 to 1000")


def _likely_types(
    probabilities: Float[np.ndarray, "texts types"],
) -> Bool[np.ndarray, "texts types"]:
    """Marks each text's fewest types whose probabilities add up to `_SURE`."""
    ordered = -np.sort(-probabilities, axis=1)
    last = (ordered.cumsum(1) >= _SURE).argmax(1, keepdims=True)
    return probabilities >= np.take_along_axis(ordered, last, axis=1)
