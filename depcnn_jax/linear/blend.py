"""The linear members of `blend`, and each member's share of the logits."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special
from jaxtyping import Float, Int

from depcnn_jax.data.preprocessor import Texts
from depcnn_jax.linear.baselines import NGRAMS, Baseline
from depcnn_jax.linear.classifiers import Rows, prototypes
from depcnn_jax.linear.features import MeanVector
from depcnn_jax.linear.model import LinearModel, Weights

Logits = Float[np.ndarray, "rows classes"]

MEMBERS = {
    "ngrams": NGRAMS,
    "prototypes": Baseline(lambda *_: MeanVector(), prototypes, "shrinkage", (0.3, 2.0, 10.0)),
}
# Each member's usual share, which holds where there are too few rows to say otherwise.
_USUAL_SHARES = {"ngrams": 2.5, "prototypes": 6.0}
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
    labels: Int[np.ndarray, " rows"],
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
    is_known, is_dev = labels >= 0, parts == "dev"
    learnable = is_known if refit else is_known & ~is_dev
    held_out = [np.flatnonzero(is_dev & is_known)]
    if is_small := len(held_out[0]) < _SMALL_DEV and np.count_nonzero(learnable) < 20 * _SMALL_DEV:
        held_out = _folds(np.flatnonzero(learnable & (parts != "name")), labels)
    truth = labels[np.concatenate(held_out)]

    fits, unseen = {}, {}
    for name, member in MEMBERS.items():
        features = member.features(list(itertools.compress(texts.trees, learnable)), classes, 0)
        rows = Rows(features(texts), labels, weights, classes)
        without = functools.partial(_classifier_without, member, rows, np.flatnonzero(learnable))
        by_fold = [(without(picks), rows.features[picks]) for picks in held_out]
        tried = {
            v: np.vstack([fit(v).logits(held) for fit, held in by_fold]) for v in member.values
        }
        usual = {name: _USUAL_SHARES[name]}
        value = min(tried, key=lambda v: fit_shares({name: tried[v]}, truth, usual)[1])
        on_train = without(np.flatnonzero(is_dev)) if is_small else by_fold[0][0]
        unseen[name], model = tried[value], on_train(value)
        dev_logits = model.logits(rows.features[np.flatnonzero(is_dev)])
        model = without(np.zeros(0, int))(value) if refit else model
        fits[name] = LinearFit(LinearModel(features, model), {member.setting: value}, dev_logits)

    shares, _ = fit_shares(unseen, truth, _USUAL_SHARES)
    return {
        name: fit._replace(model=dataclasses.replace(fit.model, share=shares[name]))
        for name, fit in fits.items()
    }


def choose_members(
    logits: Mapping[str, Logits], labels: Int[np.ndarray, " rows"], alone: Mapping[str, float]
) -> dict[str, float]:
    """Returns the shares of the linear members and the network, or of fewer that do as well on dev.

    `alone` has the linear members' shares without the network, and its own without them.
    """
    names = [name for name in logits if alone[name] > 0]
    choices = [some for size in (1, 2, 3) for some in itertools.combinations(names, size)]

    def fitted(some: Sequence[str]) -> tuple[dict[str, float], float]:
        is_mixed = len({name in MEMBERS for name in some}) > 1  # Then each side gives half.
        usual = {name: alone[name] / (1 + is_mixed) for name in some}
        return fit_shares({name: logits[name] for name in some}, labels, usual)

    *fewer, (shares, loss) = map(fitted, choices)
    # A small dev part favours one member by luck, so that one must win by a clear margin.
    margin = _CLEAR_WIN if len(labels) < _SMALL_DEV else 0
    return next((own for own, its_loss in fewer if its_loss <= loss - margin), shares)


def fit_shares(
    logits: Mapping[str, Logits], labels: Int[np.ndarray, " rows"], usual: Mapping[str, float]
) -> tuple[dict[str, float], float]:
    """Returns the shares, from 0 up, that make the labels likeliest, and the log loss at those.

    They are drawn towards the `usual` ones, as by a normal prior whose spread is half of each.
    """
    start = np.array([usual[name] for name in logits])
    scaled = np.stack([share * found for share, found in zip(start, logits.values(), strict=True)])
    right = scaled[:, np.arange(len(labels)), labels].sum(1, dtype=float)

    def log_loss(factors: np.ndarray) -> tuple[float, np.ndarray]:
        total = np.tensordot(factors, scaled, 1)
        normalizers = scipy.special.logsumexp(total, 1, keepdims=True)
        expected = np.tensordot(scaled, np.exp(total - normalizers), 2)
        return normalizers.sum() - factors @ right, expected - right

    def with_prior(factors: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = log_loss(factors)
        return loss + 2 * np.sum((factors - 1) ** 2), gradient + 4 * (factors - 1)

    bounds = [(0, None)] * len(start)
    factors = scipy.optimize.minimize(with_prior, np.ones(len(start)), jac=True, bounds=bounds).x
    return dict(zip(logits, (factors * start).tolist(), strict=True)), log_loss(factors)[0]


def _classifier_without(
    member: Baseline, rows: Rows, learnable: np.ndarray, left_out: np.ndarray
) -> Callable[[float], Weights]:
    return functools.cache(member.classifier(rows.subset(np.setdiff1d(learnable, left_out))))


def _folds(rows: Int[np.ndarray, " some"], labels: np.ndarray) -> list[Int[np.ndarray, " fold"]]:
    """Deals the rows into folds by class. A class's only row is in none."""
    rows = rows[np.bincount(labels[rows])[labels[rows]] > 1]
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    return [rows[fold::_FOLDS] for fold in range(min(_FOLDS, max(len(rows), 1)))]
