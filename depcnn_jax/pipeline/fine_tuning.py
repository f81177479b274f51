"""Goes on from a saved blend: its linear members stay, and corrections are added to them."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from depcnn_jax.data.preprocessor import Texts
from depcnn_jax.inference.model import Model
from depcnn_jax.linear import blend
from depcnn_jax.linear.corrections import fit_corrections, widened
from depcnn_jax.linear.model import LinearModel
from depcnn_jax.models.network import init_params
from depcnn_jax.models.transfer import transferred
from depcnn_jax.pipeline.inputs import Inputs, Part
from depcnn_jax.pipeline.learners import LearnerOutput, Supervision, untrained, weights_of
from depcnn_jax.pipeline.linear_learners import halved, trains_a_network
from depcnn_jax.pipeline.network_learner import learn_network
from depcnn_jax.settings import NETWORK
from depcnn_jax.tasks.base import Logits

log = logging.getLogger(__name__)


def fine_tune_blend(
    inputs: Inputs, earlier: Model, train: Part, dev: Part, supervision: Supervision
) -> LearnerOutput:
    """Corrects the linear members and trains the network apart, and lets dev mix them again.

    With too few rows to train the network, the corrections are to the whole earlier model.
    """
    blank = untrained(inputs, train)
    task, network = blank.fitted_task, LearnerOutput(blank, np.zeros(0), {"epoch": 0})
    linear = {name: widened(own, task.outputs, train.texts) for name, own in earlier.linear.items()}
    if is_trained := trains_a_network(inputs, dev):
        network = learn_network(inputs, train, dev, supervision)
        kept = dataclasses.replace(blank, linear=_scaled(linear, 2))  # They gave about half.
    else:
        fresh = init_params(blank.network, blank.preprocessor, jax.random.key(0))
        members = [transferred(fresh, own, keeps_head=True) for own in earlier.members]
        kept = dataclasses.replace(
            blank, members=members, linear=linear, network_share=earlier.network_share
        )

    log.info("Fitting corrections to the linear members")
    model = _corrected(kept, [train])
    total = model.logits(dev.texts)
    if not inputs.given.dev and dev.examples is not train.examples:  # As a new blend does.
        model = _corrected(kept, [train, dev])
    if is_trained:
        truth, logits = task.targets(dev.examples), {"linear": total, NETWORK: network.dev_logits}
        rows, usual = blend.known(truth), {"linear": 0.5, NETWORK: earlier.network_share}
        shares, _ = blend.fit_shares(
            {n: np.nan_to_num(v[rows]) for n, v in logits.items()}, truth[rows], usual
        )
        total = np.sum([shares[name] * logits[name] for name in logits], 0)
        linear = _scaled(model.linear, shares["linear"])
        model = dataclasses.replace(
            model, linear=linear, members=network.model.members, network_share=shares[NETWORK]
        )

    task = task.choose_thresholds(dev.examples, total)
    model = dataclasses.replace(model, fitted_task=task, members=[*map(halved, model.members)])
    shares = {name: own.share for name, own in model.linear.items()}
    shares |= {NETWORK: model.network_share} if model.members else {}
    return LearnerOutput(model, total, network.choices | {"shares": shares}, network.results)


def _corrected(model: Model, parts: Sequence[Part]) -> Model:
    task, examples = model.fitted_task, [example for part in parts for example in part.examples]
    texts = Texts([trees for part in parts for trees in part.texts.trees], model.preprocessor)
    targets: Any = task.targets(examples)
    weights = task.weights(targets) * weights_of(examples)
    total = jax.jit(jax.value_and_grad(lambda logits: task.loss(logits, targets) @ weights))

    def loss(logits: Logits) -> tuple[float, Logits]:
        value, slopes = total(logits)
        return float(value), np.asarray(slopes)

    found = fit_corrections(texts, np.nan_to_num(model.logits(texts)), loss)
    added = {f"{name}{len(model.linear)}": own for name, own in found.items()}
    return dataclasses.replace(model, linear={**model.linear, **added})


def _scaled(linear: Mapping[str, LinearModel], factor: float) -> dict[str, LinearModel]:
    return {
        name: dataclasses.replace(own, share=factor * own.share) for name, own in linear.items()
    }
