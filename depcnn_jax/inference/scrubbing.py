"""Takes the words of single texts out of the vectors that an earlier release stored.

Those releases fitted centres and weights to whole texts, which are no longer at hand. So each
vector is built anew from the few common words that come closest to it, and solves to only those.
"""

import dataclasses
import logging
from typing import TypeGuard

import numpy as np
from jaxtyping import Float

from depcnn_jax.inference.component import Component
from depcnn_jax.inference.familiarity import Familiarity, closeness, group_centres, largest_products
from depcnn_jax.inference.linear.bags import Bag
from depcnn_jax.inference.linear.features import Bags, MeanVector
from depcnn_jax.inference.linear.model import Coefficients, LinearModel
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.labels import name_as_text
from depcnn_jax.inputs.mean_vectors import unit_rows
from depcnn_jax.support.terms import HASHED

log = logging.getLogger(__name__)

Vectors = Float[np.ndarray, "vectors dim"]
Words = Float[np.ndarray, "words dim"]

_WORDS_A_VECTOR = 24  # Many more could add up to any word.
_SHRINKAGE = 0.1  # Of the mean variance, as a few texts do not span every direction.


def scrubbed(model: Model) -> Model:
    """Returns a model that may be copied or continued. One of today's is returned as it is."""
    if not model.is_solvable:
        return model
    if not (model.familiarity or any(map(_weighs_words, model.components))):
        return model.replace(is_solvable=False)
    log.warning(
        "This model is from an earlier release, whose vectors give away training texts. They are "
        "rebuilt without those, which changes some results and ends any promised error rate"
    )
    _, vectors = model.preprocessor.vocabulary.lookup(["", *_common_words(model)])
    words = unit_rows(vectors)
    texts = model.familiarity.centres.astype(np.float32) if model.familiarity else words
    return model.replace(
        components=[
            _reweighted(part, words, texts) if _weighs_words(part) else part
            for part in model.components
        ],
        familiarity=model.familiarity and _regrouped(model.familiarity, words),
        abstention=model.abstention and dataclasses.replace(model.abstention, max_error=None),
        is_solvable=False,
    )


def bigram_bags(model: Model) -> list[Bag]:
    """Returns the model's bags of words and bigrams, which tell what an older one has learnt."""
    features = (linear.features for linear in model.linear)
    return [bag for f in features if isinstance(f, Bags) for bag in f.bags_of_kind("bigrams")]


def _common_words(model: Model) -> list[str]:
    """Returns the words that the model shows anyway, but no number, which may spell another."""
    vocabulary = model.preprocessor.vocabulary
    bags = bigram_bags(model)
    terms = (term for bag in bags for term in bag.terms)
    words = {*vocabulary.readable_words, *(t for t in terms if HASHED not in t and " " not in t)}
    if not words:  # Before format 3, all are hashed, and must be guessed.
        guesses = vocabulary.embedder.whole_words()
        words = {word for bag in bags for word in bag.common_among(guesses)}
    words.update(word for name in model.classes for word in name_as_text(name).split())
    return sorted(word for word in words if not any(map(str.isdecimal, word)))


def _regrouped(familiarity: Familiarity, words: Words) -> Familiarity:
    """Groups the centres as texts are grouped, and moves the quantiles to suit."""

    def rebuilt(centres: Vectors) -> Vectors:
        return unit_rows(_from_few_words(group_centres(centres), words))

    # Every text is now further from a centre. With no dev rows left, a fifth of the old centres
    # stand in for them, to tell by how much among the stranger texts, where thresholds lie.
    old, quantiles = familiarity.centres.astype(np.float32), familiarity.quantiles
    probes, rest = old[::5], np.delete(old, np.s_[::5], 0)
    if len(rest):
        before, after = (closeness(largest_products(probes, c)) for c in (rest, rebuilt(rest)))
        shift = np.quantile(after, 0.25) - np.quantile(before, 0.25)
        quantiles = quantiles + familiarity.weights[0] * shift
    centres = rebuilt(old).astype(np.float16)
    return dataclasses.replace(familiarity, centres=centres, quantiles=quantiles).without_ties()


def _weighs_words(component: Component) -> TypeGuard[LinearModel]:
    return isinstance(component, LinearModel) and isinstance(component.features, MeanVector)


def _reweighted(linear: LinearModel, words: Words, texts: Vectors) -> LinearModel:
    """Rebuilds the weights so that their logits change least on vectors like those of `texts`."""
    matrix, dim = linear.coefficients.matrix.toarray(), words.shape[1]
    # Of a pair's features, only the plain difference is a sum of word vectors, and it comes last.
    if len(matrix) not in (dim, 3 * dim + 1):
        return linear
    mean = texts.mean(0)
    variances, axes = np.linalg.eigh((texts - mean).T @ (texts - mean))
    spreads = np.sqrt(variances.clip(0) / (variances.mean() or 1) + _SHRINKAGE)
    weights, directions = matrix[-dim:].T.copy(), unit_rows(words @ axes * spreads)
    matrix[-dim:] = axes @ (_from_few_words(weights @ axes * spreads, directions) / spreads).T
    bias = linear.coefficients.bias
    if len(matrix) == dim:  # A difference is zero on average.
        bias = bias + mean @ (weights.T - matrix)
    return dataclasses.replace(linear, coefficients=Coefficients.of(matrix, bias))


def _from_few_words(vectors: Vectors, words: Words) -> Vectors:
    """Projects each vector on the words that orthogonal matching pursuit picks for it."""
    rebuilt = np.zeros(vectors.shape, np.float32)
    picks = np.zeros((len(vectors), 0), int)
    for count in range(1, _WORDS_A_VECTOR + 1):
        picks = np.column_stack([picks, abs((vectors - rebuilt) @ words.T).argmax(1)])
        chosen = words[picks]
        gram = chosen @ chosen.swapaxes(1, 2) + 1e-5 * np.eye(count, dtype=np.float32)
        rebuilt = (np.linalg.solve(gram, chosen @ vectors[..., None]) * chosen).sum(1)
    return rebuilt
