"""From the training and dev parts to a calibrated model: a network, a linear model, or both."""

import dataclasses

from depcnn_jax.inference.familiarity import Familiarity
from depcnn_jax.pipeline.inputs import Inputs, Part
from depcnn_jax.pipeline.learners import LearnerOutput, Supervision
from depcnn_jax.pipeline.linear_learners import learn_baseline, learn_blend
from depcnn_jax.pipeline.network_learner import learn_network
from depcnn_jax.settings import BLEND, NETWORK


def learn(inputs: Inputs, train: Part, dev: Part, supervision: Supervision) -> LearnerOutput:
    """Runs the learner that the settings name, and calibrates the model's familiarity."""
    if inputs.settings.learner == NETWORK:
        learnt = learn_network(inputs, train, dev, supervision)
    elif inputs.settings.learner == BLEND:
        learnt = learn_blend(inputs, train, dev, supervision)
    else:
        learnt = learn_baseline(inputs.settings.learner, inputs, train, dev)
    if dev.examples is train.examples:  # Beside rows that were learnt, every new one is strange.
        return learnt
    task = learnt.model.fitted_task
    familiarity = Familiarity.fit(task, train.texts, dev.texts, learnt.dev_logits)
    return learnt._replace(model=dataclasses.replace(learnt.model, familiarity=familiarity))
