"""From the training and dev parts to a calibrated model: a network, a linear model, or both."""

import dataclasses

from depcnn_jax.inference.familiarity import Familiarity
from depcnn_jax.pipeline.inputs import Inputs, Part
from depcnn_jax.pipeline.learners import LearnerOutput, Supervision
from depcnn_jax.pipeline.linear_learners import learn_baseline, learn_blend
from depcnn_jax.pipeline.network_learner import learn_network
from depcnn_jax.settings import BLEND, NETWORK

_ENOUGH_TO_CALIBRATE = 200  # With fewer dev rows, a fine-tuned model keeps its calibration.


def learn(inputs: Inputs, train: Part, dev: Part, supervision: Supervision) -> LearnerOutput:
    """Runs the learner that the settings name, and calibrates the model's familiarity."""
    if inputs.settings.learner == NETWORK:
        learnt = learn_network(inputs, train, dev, supervision)
    elif inputs.settings.learner != BLEND:
        learnt = learn_baseline(inputs.settings.learner, inputs, train, dev)
    elif inputs.earlier:
        from depcnn_jax.pipeline.fine_tuning import fine_tune_blend  # Takes a second to import.

        learnt = fine_tune_blend(inputs, inputs.earlier, train, dev, supervision)
    else:
        learnt = learn_blend(inputs, train, dev, supervision)

    model, earlier = learnt.model, inputs.earlier
    known = earlier.familiarity if earlier else None
    if earlier and len(dev.examples) < _ENOUGH_TO_CALIBRATE and model.classes == earlier.classes:
        familiarity = known and known.extended(train.texts)
        task = inputs.fit_task([*train.examples, *dev.examples])
        scale = 1.0 if model.linear else earlier.network_share
        model = dataclasses.replace(
            model, fitted_task=task, network_share=scale * model.network_share
        )
        learnt = learnt._replace(dev_logits=scale * learnt.dev_logits)
    elif dev.examples is train.examples:  # Beside rows that were learnt, every new one is strange.
        return learnt
    else:
        familiarity = Familiarity.fit(
            model.fitted_task, train.texts, dev.texts, learnt.dev_logits, known
        )
    return learnt._replace(model=dataclasses.replace(model, familiarity=familiarity))
