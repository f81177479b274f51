"""A network on seven texts, small enough to check its training by hand."""

import jax
import numpy as np
from helpers import (
    awkward_trees,
    fit_preprocessor,
    network_for,
)

from depcnn_jax.inference.building import init_params
from depcnn_jax.tasks.classify import Classify
from depcnn_jax.training.objective import TrainingSet
from depcnn_jax.training.settings import TrainSettings
from depcnn_jax.training.trainer import Trainer

SGD = TrainSettings(optimizer="sgd", learning_rate=0.5, l2=0.1)
TASK = Classify(classes=("a", "b", "c"))
LABELS = np.array([0, 1, 2, 0, 1, 2, 0])


def setup(kind="dependency", **changes):
    """A tiny network without dropout, on seven texts."""
    examples = list(zip(awkward_trees(kind)))
    preprocessor = fit_preprocessor(examples, **changes)
    return network_for(preprocessor, TASK), preprocessor, preprocessor.encode(examples)


def train(settings, epochs, task=TASK, **changes):
    """Returns the starting weights, and the loss and weights of each epoch."""
    network, preprocessor, dataset = setup(**changes)
    params = init_params(network, preprocessor, jax.random.key(0))
    data = TrainingSet(dataset, LABELS, task, task.weights(LABELS))
    trainer = Trainer(network, params, data, settings, seed=0)
    return params, [(trainer.run_epoch(epoch), trainer.params()) for epoch in range(epochs)]
