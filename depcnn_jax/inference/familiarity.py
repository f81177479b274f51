"""How much a text resembles those of training, learnt with no out-of-scope examples."""

import collections
import dataclasses
import functools
import logging
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from depcnn_jax.inference.linear.regions import marked_nodes
from depcnn_jax.inputs.mean_vectors import unit_rows
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.rare_words import without_rare_words
from depcnn_jax.inputs.text.copies import wording
from depcnn_jax.support.terms import hashed
from depcnn_jax.tasks.decoding import Decoder, Logits, finite
from depcnn_jax.trees.tree import Tree

log = logging.getLogger(__name__)

_TEXTS_A_CENTRE = 5
_MOST_TEXTS = 2048 * _TEXTS_A_CENTRE
_QUANTILES = 256
_TILE = 32
_NEAREST = 0.05  # Added to a distance, so that an exact repeat is not infinitely familiar.
_LEAST_DOUBT = 1e-6
_TIED = 1e-4
_UNFAMILIAR = 0.05  # Of texts like dev's, this proportion has a lower familiarity.
_FAR_MORE = 0.15  # A small dev part may be off by this much, and say nothing of the texts.


@dataclasses.dataclass(frozen=True, eq=False)
class Familiarity:
    """Gives the proportion of dev's examples that are stranger than a new one.

    An example is strange if its mean word vector is far from every centre of the training texts,
    and if the model is unsure of its class. The first finds other topics, and the second new
    classes of the same topic.

    Attributes:
        centres: Each is the mean of five or more distinct training texts, without the words that
            only one text has. Fewer texts in all have one centre.
        weights: Of the two signals, which as a rule are one over their spreads on dev.
        earlier_classes: How many classes the model had each time before it gained some. A new
            class lowers the confidence in its neighbours, whose texts are no stranger for that.
        quantiles: Of their weighted sum on dev, in rising order.
        levels: The proportion of dev that lies below each.
        repeats: A hash of each text that stood on several rows. A stock message may have no words
            in any centre, and still be the most familiar of all.
    """

    centres: Float[np.ndarray, "centres dim"]
    weights: Float[np.ndarray, " signals"]
    earlier_classes: np.ndarray = dataclasses.field(
        default_factory=lambda: np.zeros(0, int), kw_only=True
    )
    quantiles: Float[np.ndarray, " levels"]
    levels: Float[np.ndarray, " levels"]
    repeats: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, str), kw_only=True)

    @classmethod
    def fit(
        cls,
        task: Decoder,
        train: Texts,
        dev: Texts,
        dev_logits: Logits,
        earlier: Self | None = None,
        confidence_weight: float = 1.0,
    ) -> Self:
        blank = cls(np.zeros((0, train.preprocessor.vocabulary.dim), np.float16), *np.zeros((3, 0)))
        unscaled = (earlier or blank).extended(train)
        signals = unscaled._signs(task, dev, dev_logits)
        weights = 1 / np.maximum(signals.std(0), 0.1)
        weights[1:] *= confidence_weight
        # At k / (n + 1), a new example falls below the kth of n with just that probability.
        levels = np.linspace(1, len(dev), min(len(dev), _QUANTILES)) / (len(dev) + 1)
        quantiles = np.quantile(signals @ weights, levels, method="weibull")
        scaled = dataclasses.replace(unscaled, weights=weights, quantiles=quantiles, levels=levels)
        return scaled.without_ties()

    def extended(self, train: Texts) -> Self:
        """Adds the centres and the repeats of more training texts."""
        picks = np.random.default_rng(0).permutation(len(train))[:_MOST_TEXTS]
        sample = Texts([train.trees[n] for n in picks], train.preprocessor)
        # Rows that mark other spans of one sentence do not make it a stock message.
        rows = ((_hashed_letters(tree), str(marked_nodes(tree))) for tree in _trees(sample))
        counts = collections.Counter(rows).items()
        repeats = {*self.repeats, *(key for (key, _), count in counts if key and count > 1)}
        centres = np.vstack([self.centres, _centres_of(sample)])
        return dataclasses.replace(self, centres=centres, repeats=np.array(sorted(repeats), str))

    def __call__(
        self, task: Decoder, texts: Texts, logits: Logits
    ) -> Float[np.ndarray, " examples"]:
        sums = self._signs(task, texts, logits) @ self.weights
        quantiles, levels = self.quantiles, self.levels
        # Past dev's range the tails fade, so that the stranger of two texts still has less.
        below = np.exp(np.minimum(sums - quantiles[0], 0))
        above = -np.expm1(np.minimum(quantiles[-1] - sums, 0)) * (1 - levels[-1])
        return (np.interp(sums, quantiles, levels) * below + above).round(8)

    def without_ties(self) -> Self:
        """A text that dev repeats gets its middle level. At a step, rounding would choose one."""
        ties = np.cumsum(np.diff(self.quantiles, prepend=self.quantiles[0]) > _TIED)
        sizes = np.bincount(ties)
        quantiles, levels = (np.bincount(ties, x) / sizes for x in (self.quantiles, self.levels))
        return dataclasses.replace(self, quantiles=quantiles, levels=levels)

    def save(self, path: Path) -> None:
        arrays: Any = dataclasses.asdict(self)
        np.savez(path, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as file:
            return cls(**file)

    def _signs(
        self, task: Decoder, texts: Texts, logits: Logits
    ) -> Float[np.ndarray, "examples signals"]:
        """Returns the log of closeness to a centre, and the log-odds of any confidence."""
        means = texts.mean_vectors
        blocks = _blocks(means.reshape(-1, means.shape[-1]))
        cosines = np.concatenate(list(map(self.nearest_cosines, blocks))).astype(float)
        if self._repeats:
            cosines[[_hashed_letters(tree) in self._repeats for tree in _trees(texts)]] = 1
        signals = [closeness(cosines).reshape(len(texts), -1).mean(1)]
        if (confidence := task.confidence(finite(logits))) is not None:
            earlier: Any = [task.confidence(finite(logits[:, :n])) for n in self.earlier_classes]
            confidence = np.max([confidence, *earlier], 0)
            signals.append(np.log(confidence / (1 - confidence + _LEAST_DOUBT)))
        return np.stack(signals, 1)

    def nearest_cosines(self, means: Float[np.ndarray, "rows dim"]) -> Float[np.ndarray, " rows"]:
        """Takes small products. After a large one, BLAS's threads spin on the network's cores."""
        blocks = (means[start : start + _TILE] for start in range(0, len(means), _TILE))
        return np.concatenate([(block @ self._tiles).max(0).max(1) for block in blocks])

    @functools.cached_property
    def _tiles(self) -> Float[np.ndarray, "tiles dim centres"]:
        """The centres in groups of one size, which the first ones fill up."""
        count, dim = self.centres.shape
        tiles = np.resize(self.centres, (math.ceil(count / _TILE), _TILE, dim))
        return np.ascontiguousarray(tiles.mT, np.float32)

    @functools.cached_property
    def _repeats(self) -> set[str]:
        return set(self.repeats.tolist())


class DriftCheck:
    """Counts a stream's unfamiliar texts, to say at its end if they are far more than on dev."""

    def __init__(self) -> None:
        self._texts = self._unfamiliar = 0

    def add(self, familiarities: Iterable[float | None]) -> None:
        """An empty text has None."""
        values = [value for value in familiarities if value is not None]
        self._texts += len(values)
        self._unfamiliar += sum(value < _UNFAMILIAR for value in values)

    def warn(self) -> None:
        if _binomial_tail(self._unfamiliar, self._texts, _FAR_MORE) < 0.001:
            log.warning(
                "%d of the %d texts (%.0f%%) are unfamiliar to the model, against 5%% of dev's, so "
                "expect more errors than it was scored with; remove what training lacked, such as "
                "signatures, or label some of these texts and train on them too",
                self._unfamiliar,
                self._texts,
                100 * self._unfamiliar / self._texts,
            )


def _binomial_tail(count: int, trials: int, rate: float) -> float:
    """Returns the chance of at least so many successes, or 1 if they are no more than expected."""
    if count <= rate * trials:
        return 1.0
    ways = math.lgamma(trials + 1) - math.lgamma(count + 1) - math.lgamma(trials - count + 1)
    term = math.exp(ways + count * math.log(rate) + (trials - count) * math.log1p(-rate))
    total = 0.0
    while term > 1e-12 * total:  # Past the mean, each term is less than the one before.
        total += term
        term *= (trials - count) / (count + 1) * rate / (1 - rate)
        count += 1
    return total


def largest_products(rows: Any, centres: Any) -> Any:
    """Returns each row's largest product with a centre, for the arrays of NumPy and JAX alike."""
    return (rows @ centres.T).max(1)


def closeness(cosines: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    return -np.log(1 + _NEAREST - cosines)


def _trees(texts: Texts) -> Iterator[Tree]:
    return (tree for example in texts.trees for tree in example)


def _hashed_letters(tree: Tree) -> str:
    """Returns a key that ignores a message's numbers, or "" if it has no word of letters."""
    letters = " ".join(filter(str.isalpha, tree.words)).lower()
    return letters and hashed(letters)


def _centres_of(texts: Texts) -> Float[np.ndarray, "centres dim"]:
    distinct = {wording(tree.words): place for place, tree in enumerate(_trees(texts))}
    means = without_rare_words(texts).mean_vectors
    return group_centres(means.reshape(-1, means.shape[-1])[[*distinct.values()][:_MOST_TEXTS]])


def group_centres(rows: Float[np.ndarray, "rows dim"]) -> Float[np.ndarray, "centres dim"]:
    """Groups each row in turn with the four nearest that are free. The last group takes the rest.

    Unlike k-means, this leaves no outlier as a centre of its own.
    """
    rows = rows[rows.any(1)]
    is_free, sums = np.ones(len(rows), bool), []
    products = (products for block in _blocks(rows) for products in block @ rows.T)
    for row, cosines in enumerate(products):
        if is_free[row] and is_free.sum() >= 2 * _TEXTS_A_CENTRE:
            distances = np.where(is_free, -cosines, np.inf)
            group = np.argpartition(distances, _TEXTS_A_CENTRE)[:_TEXTS_A_CENTRE]
            is_free[group] = False
            sums.append(rows[group].sum(0))
    return unit_rows(np.stack([*sums, rows[is_free].sum(0)])).astype(np.float16)


def _blocks(rows: Float[np.ndarray, "rows dim"]) -> Iterator[Float[np.ndarray, "some dim"]]:
    """Taking a few rows at a time bounds the memory of their products with the centres."""
    return (rows[start : start + 256] for start in range(0, len(rows), 256))
