"""The linear members of `blend`, and each member's share of the logits."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special
from jaxtyping import Bool, Float, Int, Shaped

from depcnn_jax.data.label_cells import CLASSES, NUMBERS, SETS
from depcnn_jax.data.preprocessor import Texts
from depcnn_jax.linear.baselines import NGRAMS, Baseline
from depcnn_jax.linear.classifiers import Rows, kind_of, prototypes, shortlisted_svm
from depcnn_jax.linear.features import MeanVector, is_ordered
from depcnn_jax.linear.model import LinearModel, Weights
from depcnn_jax.settings import NETWORK

Logits = Float[np.ndarray, "rows classes"]
Targets = Shaped[np.ndarray, "rows ..."]

MEMBERS = {
    "ngrams": NGRAMS,
    "prototypes": Baseline(lambda *_: MeanVector(), prototypes, "shrinkage", (0.3, 2.0, 10.0)),
    "mean_vector": Baseline(
        lambda train, *_: MeanVector(is_ordered(train)),
        shortlisted_svm,
        "vector_C",
        (0.2, 1.0, 5.0),
    ),
}
# The members for each kind of target. Their usual shares hold where few rows say otherwise.
_USUAL_SHARES = {
    CLASSES: {"ngrams": 2.5, "prototypes": 6.0},
    SETS: {"ngrams": 4.0, "mean_vector": 1.0},
    NUMBERS: {"ngrams": 0.6, "mean_vector": 0.5},
}
_FOR_CLASSES_OF_PAIRS = {"ngrams": 1.5, "mean_vector": 1.0}
_FOLDS = 5
_CLEAR_WIN = 2.0  # In the total log loss on dev.
_SMALL_DEV = 200  # With fewer rows than this, dev alone is too small to choose on.


class LinearFit(NamedTuple):
    """A linear member with its setting, and its logits on dev from a fit that never saw dev."""

    model: LinearModel
    setting: dict[str, float]
    dev_logits: Logits


def fit_linear_members(
    texts: Texts,
    labels: Targets,
    weights: Float[np.ndarray, " rows"],
    parts: np.ndarray,
    classes: int,
    refit: bool,
) -> dict[str, LinearFit]:
    """Chooses each member's setting and share, on dev or by cross-validation, and fits it.

    Args:
        parts: For each row, `train`, `dev`, or `name` for a class's name, which is only learnt.
        refit: Whether the members that are returned learn from dev's rows too.
    """
    is_known, is_dev, kind = known(labels), parts == "dev", kind_of(labels)
    are_pairs = texts.preprocessor.texts == 2
    usual = _FOR_CLASSES_OF_PAIRS if are_pairs and kind == CLASSES else _USUAL_SHARES[kind]
    learnable = is_known if refit else is_known & ~is_dev
    held_out = [np.flatnonzero(is_dev & is_known)]
    if is_small := len(held_out[0]) < _SMALL_DEV and np.count_nonzero(learnable) < 20 * _SMALL_DEV:
        strata = labels if kind == CLASSES else np.zeros(len(labels), int)
        held_out = _folds(np.flatnonzero(learnable & (parts != "name")), strata, _firsts(texts))
    truth = labels[np.concatenate(held_out)]

    fits, unseen = {}, {}
    learnt = Texts(list(itertools.compress(texts.trees, learnable)), texts.preprocessor)
    for name, member in ((name, MEMBERS[name]) for name in usual):
        features = member.features(learnt, classes, 0)
        rows = Rows(features(texts), labels, weights, classes)
        without = functools.partial(_classifier_without, member, rows, np.flatnonzero(learnable))
        by_fold = [(without(picks), rows.features[picks]) for picks in held_out]
        tried = {
            v: np.vstack([fit(v).logits(held) for fit, held in by_fold]) for v in member.values
        }
        value = min(tried, key=lambda v: fit_shares({name: tried[v]}, truth, usual)[1])
        on_train = without(np.flatnonzero(is_dev)) if is_small else by_fold[0][0]
        unseen[name], model = tried[value], on_train(value)
        dev_logits = model.logits(rows.features[np.flatnonzero(is_dev)])
        model = without(np.zeros(0, int))(value) if refit else model
        fits[name] = LinearFit(LinearModel(features, model), {member.setting: value}, dev_logits)

    shares, _ = fit_shares(unseen, truth, usual)
    return {
        name: fit._replace(model=dataclasses.replace(fit.model, share=shares[name]))
        for name, fit in fits.items()
    }


def known(labels: Targets) -> Bool[np.ndarray, " rows"]:
    """Marks all rows but those of a class that training lacks."""
    return labels >= 0 if kind_of(labels) == CLASSES else np.ones(len(labels), bool)


def choose_members(
    logits: Mapping[str, Logits], labels: Targets, alone: Mapping[str, float]
) -> dict[str, float]:
    """Returns the shares of the linear members and the network, or of fewer that do as well on dev.

    `alone` has the linear members' shares without the network, and its own without them.
    """
    names = [name for name in logits if alone[name] > 0]
    choices = [some for size in (1, 2, 3) for some in itertools.combinations(names, size)]

    def fitted(some: Sequence[str]) -> tuple[dict[str, float], float]:
        is_mixed = NETWORK in some and len(some) > 1  # Then each side gives half.
        usual = {name: alone[name] / (1 + is_mixed) for name in some}
        return fit_shares({name: logits[name] for name in some}, labels, usual)

    *fewer, (shares, loss) = map(fitted, choices)
    # A small dev part favours one member by luck, so that one must win by a clear margin.
    margin = _CLEAR_WIN if len(labels) < _SMALL_DEV else 0
    return next((own for own, its_loss in fewer if its_loss <= loss - margin), shares)


def fit_shares(
    logits: Mapping[str, Logits], labels: Targets, usual: Mapping[str, float]
) -> tuple[dict[str, float], float]:
    """Returns the shares, from 0 up, that make the labels likeliest, and the log loss at those.

    They are drawn towards the `usual` ones, as by a normal prior whose spread is half of each.
    """
    start = np.array([usual[name] for name in logits])
    scaled = np.stack([share * found for share, found in zip(start, logits.values(), strict=True)])

    def log_loss(factors: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slopes = _LOG_LOSSES[kind_of(labels)](np.tensordot(factors, scaled, 1), labels)
        return loss, np.tensordot(scaled, slopes, 2)

    def with_prior(factors: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = log_loss(factors)
        return loss + 2 * np.sum((factors - 1) ** 2), gradient + 4 * (factors - 1)

    bounds = [(0, None)] * len(start)
    factors = scipy.optimize.minimize(with_prior, np.ones(len(start)), jac=True, bounds=bounds).x
    return dict(zip(logits, (factors * start).tolist(), strict=True)), log_loss(factors)[0]


def _softmax_loss(logits: Logits, labels: Targets) -> tuple[float, Logits]:
    logs, rows = scipy.special.log_softmax(logits, 1), np.arange(len(labels))
    slopes = np.exp(logs)
    slopes[rows, labels] -= 1
    return -logs[rows, labels].sum(), slopes


def _sigmoid_loss(logits: Logits, labels: Targets) -> tuple[float, Logits]:
    return (np.logaddexp(0, logits) - labels * logits).sum(), scipy.special.expit(logits) - labels


def _normal_loss(logits: Logits, labels: Targets) -> tuple[float, Logits]:
    """The errors are normal, with the variance that makes them likeliest."""
    errors = logits - labels[:, None]
    variance = np.sum(errors**2) / max(len(labels), 1) + 1e-6
    return len(labels) * np.log(variance) / 2, errors / variance


# Each gives the total log loss, and its gradient in the logits.
_LOG_LOSSES = {CLASSES: _softmax_loss, SETS: _sigmoid_loss, NUMBERS: _normal_loss}


def _classifier_without(
    member: Baseline, rows: Rows, learnable: np.ndarray, left_out: np.ndarray
) -> Callable[[float], Weights]:
    return functools.cache(member.classifier(rows.subset(np.setdiff1d(learnable, left_out))))


def _firsts(texts: Texts) -> Int[np.ndarray, " rows"]:
    """Returns, for each row, the first row with the same words."""
    seen: dict[tuple, int] = {}
    words = (tuple(tree.tokens for tree in trees) for trees in texts.trees)
    return np.array([seen.setdefault(key, row) for row, key in enumerate(words)])


def _folds(
    rows: Int[np.ndarray, " some"], labels: np.ndarray, firsts: Int[np.ndarray, " rows"]
) -> list[Int[np.ndarray, " fold"]]:
    """Deals the texts into folds by class, each with its copies. A class's only text is in none."""
    dealt = rows[np.sort(np.unique(firsts[rows], return_index=True)[1])]
    dealt = dealt[np.bincount(labels[dealt])[labels[dealt]] > 1]
    dealt = np.random.default_rng(0).permutation(dealt)
    dealt = dealt[np.argsort(labels[dealt], kind="stable")]
    folds = range(min(_FOLDS, max(len(dealt), 1)))
    return [rows[np.isin(firsts[rows], firsts[dealt[fold::_FOLDS]])] for fold in folds]
