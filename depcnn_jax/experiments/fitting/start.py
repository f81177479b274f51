"""What a model starts from. A fresh start is here, and `warm_start/` overrides its answers."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from depcnn_jax.experiments.fitting import fine_tuning
from depcnn_jax.experiments.fitting.balancing import favouring_rare_classes
from depcnn_jax.experiments.fitting.fitted import Fitted, with_familiarity
from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.embedders.base import Embedder
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.fingerprints import LearntRows
from depcnn_jax.inputs.pair_features import Overlap
from depcnn_jax.inputs.parsers import Parser
from depcnn_jax.inputs.vocabulary import Vocabulary
from depcnn_jax.models.network import Network
from depcnn_jax.settings import DataSettings, TrainSettings
from depcnn_jax.tasks.base import Task
from depcnn_jax.training.loop import Stage
from depcnn_jax.training.objective import TrainingSet
from depcnn_jax.training.progress import MAIN_STAGE, Checkpointer

if TYPE_CHECKING:
    from depcnn_jax.experiments.fitting.inputs import Inputs


class Start:
    """A start from no earlier model. The methods stand in the order in which a run calls them.

    Attributes:
        model: The earlier model.
        learnt: The rows that it and its ancestors have learnt.
        identities: Its hash, for the run's record.
        keeps_head: Whether its head, classes and calibration are kept too.
        overlap: The word statistics of pairs, which a kept head depends on.
        only_corrects: Whether it is only given linear corrections.
        trains_networks: Whether any network may be trained.
    """

    model: Model | None = None
    overlap: Overlap | None = None
    keeps_head, only_corrects, trains_networks = False, False, True

    def __init__(self) -> None:
        self.learnt = LearntRows()
        self.identities: dict[str, str] = {}

    def with_pinned_rows(
        self, train: Sequence[Example], data: DataSettings, parser: Parser
    ) -> Sequence[Example]:
        """Marks as `train_only` any further rows that must not be held out."""
        return train

    def fit_task(self, task: Task, train: Sequence[Example]) -> Task:
        return task.fit(train)

    def prepare(self, task: Task, rows: Sequence[Example], parser: Parser) -> None:
        """Settles what these rows may change, once they have passed every check."""

    def vocabulary(self, open_embedder: Callable[[], Embedder], seed: int) -> Vocabulary:
        """Returns the vocabulary that the training texts extend."""
        return Vocabulary.blank(open_embedder(), seed)

    def network_rows(self, network: Network, task: Task, train: Part) -> Part:
        """Returns the rows that a network trains on."""
        return train.with_class_names(task) if fine_tuning.learns_class_names(network) else train

    def stages(
        self,
        settings: TrainSettings,
        network: Network,
        train: Part,
        data: TrainingSet,
        member: int,
        seed: int,
    ) -> list[Stage]:
        """Returns one member's stages of training: any pretrainers, and then the network."""
        preprocessor = train.texts.preprocessor

        def stage(name: str, network: Network, epochs: int) -> Stage:
            return Stage(
                name,
                network,
                dataclasses.replace(settings, epochs=epochs),
                functools.partial(fine_tuning.initial_params, network, train, data, seed),
                fine_tuning.frozen_weights(preprocessor),
                fine_tuning.part_rates(preprocessor),
            )

        stages = [stage(MAIN_STAGE, network, settings.epochs)]
        while pretrainer := stages[0].network.pretrainer():
            name = "pre" * len(stages) + "training"
            stages.insert(0, stage(name, pretrainer, settings.pretrain_epochs))
        return stages

    def fit_blend(
        self, inputs: "Inputs", train: Part, dev: Part, checkpointers: Sequence[Checkpointer]
    ) -> Fitted:
        from depcnn_jax.experiments.fitting import blend  # scikit-learn takes a second to import.

        return blend.fit_blend(inputs, train, dev, checkpointers)

    def finished(self, fitted: Fitted, inputs: "Inputs", train: Part, dev: Part) -> Fitted:
        """Settles how a fitted model decides, and which texts it is familiar with."""
        if inputs.settings.train.class_weights:
            fitted = favouring_rare_classes(fitted, train, dev)
        return with_familiarity(fitted, train, dev)
