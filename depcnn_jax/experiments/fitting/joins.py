"""Made-up training rows that join two or three given ones, and have the labels of all.

From rows of one label each, a model learns that every topic rules out the others. The joins are
made from the rows that one fit learns, after its terms and vocabulary are fixed. So they cross no
split or fold, enter no score, and make no word look commoner than it is.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.text.alignment import joined
from depcnn_jax.tasks.base import Task
from depcnn_jax.tasks.evaluation.label_sets import Truth
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.trees.tree import Tree, forest

if TYPE_CHECKING:
    from depcnn_jax.inference.linear.classifiers import Matrix, Rows

_MOST = 2000  # So that a large file takes little longer.
_MOST_WORDS = 30_000  # Likewise for a network, whose time goes by the words.
_LINEAR_WEIGHT = 0.3  # More than this cost single messages their accuracy on held-out rows.


def with_joined_rows(task: Task, rows: "Rows") -> "Rows":
    """Adds joins to a linear model's rows. Their features follow from those of their parts."""
    if not (groups := _groups(task, rows.labels)):
        return rows
    members, sizes = np.concatenate(groups), list(map(len, groups))
    places = np.repeat(np.arange(len(groups)), sizes), members
    shape = len(groups), len(rows.labels)
    sums = sparse.csr_array((np.ones(len(members), np.float32), places), shape)
    features = sums @ rows.features
    if sparse.issparse(features) and (rows.features.data == 1).all():  # They only mark terms.
        features.data[:] = 1
    else:
        lengths = sums @ _norms(rows.features) / sizes
        features = sparse.diags_array(lengths / np.maximum(_norms(features), 1e-12)) @ features
    stack = sparse.vstack if sparse.issparse(features) else np.vstack
    return rows._replace(
        features=stack([rows.features, features]),
        labels=np.vstack([rows.labels, *(_union(rows.labels[group]) for group in groups)]),
        weights=np.append(rows.weights, _LINEAR_WEIGHT * (sums @ rows.weights) / sizes),
    )


def with_joined_texts(task: Task, train: Part) -> Part:
    """Adds joins to a network's rows."""
    if not (isinstance(task, MultiLabel) and task.several_topics):
        return train
    truth, preprocessor = task.targets(train.examples), train.texts.preprocessor
    names, weights = np.array(task.classes, object), train.sample_weights
    examples, trees, words = [], [], 0
    groups = _groups(task, truth)
    for group in groups[: len(groups) // 2]:
        tree = _one_after_another([train.texts.trees[row][0] for row in group])
        if (words := words + len(tree.tokens)) > _MOST_WORDS:
            break
        if len(tree.tokens) <= preprocessor.settings.max_length:  # Or a topic would be cut off.
            union = _union(truth[group])
            label, observed = [*names[union == 1]], tuple(names[~np.isnan(union)])
            examples.append(
                Example((tree,), label, weight=weights[group].mean(), observed_labels=observed)
            )
            trees.append([tree])
    return train.joined(Part(examples, Texts(trees, preprocessor)))


def _groups(task: Task, truth: Truth) -> list[Int[np.ndarray, " some"]]:
    """Draws the rows of each join. The more rows have several labels, the fewer are needed."""
    if not (isinstance(task, MultiLabel) and task.several_topics):
        return []
    counts = (truth == 1).sum(1)
    rows, rng = np.flatnonzero(counts <= 1), np.random.default_rng(0)
    wanted = min((counts == 1).sum() - (counts > 1).sum(), _MOST) if len(rows) > 2 else 0
    return [rng.choice(rows, 2 + number % 2, replace=False) for number in range(wanted)]


def _union(truth: Truth) -> Float[np.ndarray, " labels"]:
    """Returns the labels of all the parts. Another is unknown if some part does not observe it."""
    return np.where((truth == 1).any(0), 1, truth.max(0))


def _norms(features: "Matrix") -> Float[np.ndarray, " rows"]:
    return np.sqrt((features * features).sum(1))


def _one_after_another(trees: Sequence[Tree]) -> Tree:
    """Returns what the parser would give: one chain, or else a forest."""
    text = " ".join(tree.text or joined(tree.tokens) for tree in trees)
    joint = forest(trees)
    if all(tree.replace(features={}) == Tree.chain(tuple(tree.words)) for tree in trees):
        return Tree.chain(tuple(joint.words), text).with_features(joint.features)
    return joint.with_text(text)
