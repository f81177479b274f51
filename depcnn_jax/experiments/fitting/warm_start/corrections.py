"""Linear models that are added to an earlier model's logits, to fit new rows."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
from jaxtyping import Bool, Float
from scipy import sparse

from depcnn_jax.inference.linear.features import (
    Bags,
    Examples,
    Features,
    Matrix,
    MeanVector,
    RegionVectors,
    is_ordered,
    span_kinds,
)
from depcnn_jax.inference.linear.model import CORRECTIONS, Coefficients, LinearModel
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.rare_words import without_rare_words
from depcnn_jax.inputs.text.copies import rare_words
from depcnn_jax.support.terms import HASHED, hashed
from depcnn_jax.trees.tree import Tree

Logits = Float[np.ndarray, "rows classes"]
Loss = Callable[[Logits], tuple[float, Logits]]

_SPREAD = 3.0  # Of each weight's prior. So a few rows change little, and many can change all.
_SPREAD_OF_THE_MEAN = 1.0  # Its weights move every text, and so they make a model forget.
_SPREAD_OF_A_NEW_CLASS = 8.0
_SPREAD_OF_AN_EXCEPTION = 100.0  # Its margin must outlast the corrections of later rounds.
_MAX_WEIGHTS = 1_000_000  # For each kind of term. The optimiser keeps several dense copies.
_STEPS = 80
_SMALLEST_WEIGHT = 0.001


class _Block(NamedTuple):
    """One kind of feature, its values, and the spread of the prior on each of its weights."""

    features: Features
    matrix: Matrix
    spreads: Float[np.ndarray, "..."]


def fit_corrections(
    rows: Texts,
    excerpts: Texts,
    stand_ins: Texts,
    loss: Loss,
    is_new: Bool[np.ndarray, " classes"],
) -> list[LinearModel]:
    """Finds small weights on the rows' n-grams and on the mean vector that lower a loss.

    They have no bias, so a class that the rows lack is not lowered on texts that are unlike them.

    Args:
        excerpts: Of the rows. They are no second text, so only the rows say which words are rare.
        loss: Is given a change in the logits of the rows, excerpts and stand-ins. It returns
            their total loss, and its gradient.
        is_new: Marks the classes that the earlier model lacks.
    """
    classes, blocks = len(is_new), {}

    def between(middle: Examples) -> Texts:
        return Texts([*rows.trees, *middle, *stand_ins.trees], rows.preprocessor)

    # Stand-ins have no order to hold bigrams with.
    for kind in span_kinds(rows) or ("unigrams", "characters"):
        bags = Bags.fit([kind], rows, tfidf=False, most=_MAX_WEIGHTS // classes)
        if (terms := bags(between(excerpts.trees)))[: len(rows)].nnz:
            blocks[kind] = _Block(bags, terms, _SPREAD * _tfidf_scales(terms, len(rows))[:, None])
    if rows.preprocessor.encoders == 1:  # In ranking, each side's words have their own vectors.
        has_marks = rows.preprocessor.marked_spans > 0
        mean = RegionVectors() if has_marks else MeanVector(is_ordered(rows))
        means = mean(without_rare_words(between(_with_common_words(excerpts, rows))))
        # The mean vector is what takes a new class beyond the words of its few rows.
        spreads = np.where(is_new, _SPREAD_OF_A_NEW_CLASS, _SPREAD_OF_THE_MEAN)
        blocks["regions" if has_marks else "mean_vector"] = _Block(mean, means, spreads)
    return _fitted(blocks, loss, classes)


def _with_common_words(excerpts: Texts, rows: Texts) -> Examples:
    """Drops the words that only one of the rows has, unless the vocabulary shows them anyway."""
    if not len(excerpts):
        return []
    shown = map(str.lower, rows.preprocessor.vocabulary.readable_words)
    rare = rare_words([tree for [tree] in rows.trees]).difference(shown)
    return [
        [Tree.chain(tuple(word for word in tree.tokens if word.lower() not in rare))]
        for [tree] in excerpts.trees
    ]


def fit_exceptions(
    rows: Texts, picks: Sequence[int], loss: Loss, classes: int
) -> list[LinearModel]:
    """Finds a weight for the whole text of each picked row, which changes only its copies."""
    picked = Texts([rows.trees[row] for row in picks], rows.preprocessor)
    kind = "marked_texts" if rows.preprocessor.marked_spans else "texts"
    bags = Bags.fit([kind], picked, tfidf=False)
    if not (terms := bags(rows)).nnz:
        return []
    return _fitted({"texts": _Block(bags, terms, np.array(_SPREAD_OF_AN_EXCEPTION))}, loss, classes)


def _fitted(blocks: Mapping[str, _Block], loss: Loss, classes: int) -> list[LinearModel]:
    *bounds, width = np.cumsum([block.matrix.shape[1] for block in blocks.values()])

    def weights(flat: np.ndarray) -> list[np.ndarray]:
        parts = zip(blocks.values(), np.split(flat.reshape(-1, classes), bounds), strict=True)
        return [(block.spreads * part).astype(np.float32) for block, part in parts]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        parts = zip(blocks.values(), weights(flat), strict=True)
        total, slopes = loss(np.sum([block.matrix @ part for block, part in parts], 0))
        gradient = np.vstack([b.spreads * (b.matrix.T @ slopes) for b in blocks.values()])
        return total + flat @ flat / 2, gradient.ravel() + flat

    start, options = np.zeros(width * classes), {"maxiter": _STEPS, "maxcor": 4}
    solution = scipy.optimize.minimize(
        objective, start, jac=True, method="L-BFGS-B", options=options
    ).x
    corrections = []
    for (kind, block), part in zip(blocks.items(), weights(solution), strict=True):
        part[abs(part) < _SMALLEST_WEIGHT] = 0
        coefficients = Coefficients.of(part, np.zeros(classes))
        corrections.append(LinearModel(block.features, coefficients, name=f"{CORRECTIONS}_{kind}"))
    return corrections


def with_corrections(
    linear: Sequence[LinearModel], corrections: Sequence[LinearModel], texts: int
) -> list[LinearModel]:
    """Adds each correction into the earlier one of its kind, so that rounds do not pile up.

    Args:
        texts: In an example. A pair's n-gram features depend on all the terms, and so stay apart.
    """
    by_name = {model.name: model for model in linear}
    for correction in corrections:
        if (earlier := by_name.get(name := correction.name)) is None:
            by_name[name] = correction
        elif texts == 1 or isinstance(correction.features, MeanVector):
            by_name[name] = _sum(earlier, correction)
        else:
            name += str(len(by_name))
            by_name[name] = dataclasses.replace(correction, name=name)
    return list(by_name.values())


def widened(model: LinearModel, classes: int, texts: Texts) -> LinearModel:
    """Gives each new class the logit that a class usually has on these texts."""
    matrix, bias = model.coefficients.matrix.to_scipy(), model.coefficients.bias
    added = classes - len(bias)
    if not added:
        return model
    usual = np.median(model.coefficients.logits(model.features(texts)))
    matrix = sparse.hstack([matrix, sparse.csr_array((matrix.shape[0], added))])
    coefficients = Coefficients.of(matrix, np.append(bias, [usual] * added))
    return dataclasses.replace(model, coefficients=coefficients)


def _tfidf_scales(terms: Matrix, rows: int) -> Float[np.ndarray, " terms"]:
    """Weighs rare terms more, and gives the first rows a length of about 1.

    Unlike TF-IDF it scales no row by itself, so a text that shares one term changes little.
    """
    counts = (terms != 0).sum(0)
    sizes = np.sqrt(terms.power(2).sum(0) / np.maximum(counts, 1))  # A pair has sums of terms too.
    scales = (np.log((1 + terms.shape[0]) / (1 + counts)) + 1) / np.maximum(sizes, 1)
    return scales / np.sqrt(2 * np.mean(terms[:rows].power(2) @ scales**2))


def _sum(earlier: LinearModel, later: LinearModel) -> LinearModel:
    """Returns one model whose logits are the sum of two corrections' weighted logits."""
    first, second = (m.weight * m.coefficients.matrix.to_scipy() for m in (earlier, later))
    bias = earlier.weight * earlier.coefficients.bias
    if not (isinstance(earlier.features, Bags) and isinstance(later.features, Bags)):
        return dataclasses.replace(later, coefficients=Coefficients.of(first + second, bias))

    [bag], [other] = earlier.features.bags, later.features.bags
    listed = [*bag["terms"], *other["terms"]]
    # A term that only one round hashed is kept as the other round has it.
    shown = {hashed(term): term for term in listed if not term.startswith(HASHED)}
    terms, places = np.unique(
        np.array([shown.get(t, t) for t in listed], object), return_inverse=True
    )
    summing = sparse.csr_array((np.ones(len(listed)), (places, np.arange(len(listed)))))
    coefficients = Coefficients.of(summing @ sparse.vstack([first, second]), bias)
    return LinearModel(Bags([bag | {"terms": terms.tolist()}]), coefficients, name=later.name)
