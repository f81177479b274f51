"""The two ways to start from a saved model, and the choice among them and a fresh start."""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from depcnn_jax.experiments.fitting.fine_tuning import frozen_weights, part_rates
from depcnn_jax.experiments.fitting.fitted import Fitted, scaled, with_familiarity
from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.experiments.fitting.start import Start
from depcnn_jax.experiments.fitting.warm_start.coverage import thin_classes
from depcnn_jax.experiments.fitting.warm_start.transfer import frozen_part, transferred
from depcnn_jax.experiments.fitting.warm_start.unrecorded_rows import (
    with_possibly_learnt_rows_pinned,
)
from depcnn_jax.inference import folder
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.scrubbing import scrubbed
from depcnn_jax.inputs.embedders.base import Embedder
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.parsers import Parser
from depcnn_jax.inputs.vocabulary import Vocabulary
from depcnn_jax.models.network import Network
from depcnn_jax.settings import DataSettings, RunSettings, TrainSettings
from depcnn_jax.tasks.base import Task
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.training.loop import Stage
from depcnn_jax.training.objective import TrainingSet
from depcnn_jax.training.progress import MAIN_STAGE, Checkpointer
from depcnn_jax.trees.errors import UserError

if TYPE_CHECKING:
    from depcnn_jax.experiments.fitting.inputs import Inputs

log = logging.getLogger(__name__)

_FEWEST_TO_SPLIT = 20  # Fewer new rows could measure nothing, and may each be a correction.
_WARMUP_STEPS = 300  # Adam's first steps are of full size, and would undo what a model knows.
_ENOUGH_TO_CALIBRATE = 200  # With fewer dev rows, a continued model keeps its calibration.
_MOST_NAMED = 5


def choose_start(settings: RunSettings) -> Start:
    if not settings.init_from:
        return Start()
    return (WarmStart if settings.train.new_head else Continuation)(settings.init_from)


class WarmStart(Start):
    """A start from a saved model's encoder, vectors and spelling, under a new head."""

    model: Model

    def __init__(self, path: str) -> None:
        # Its parser is not used, and so need not be installed.
        self.path, self.model = path, scrubbed(folder.load(path, "given"))
        self.learnt, self.identities = self.model.learnt, {"init_from": folder.identify(path)}

    def prepare(self, task: Task, rows: Sequence[Example], parser: Parser) -> None:
        path, head = self.path, "its head" if self.keeps_head else "a new head"
        if (had := self.model.fitted_task.marked_spans) != task.marked_spans:
            raise UserError(
                f"{path} reads {had} marked spans in a text, and these rows have "
                f"{task.marked_spans}; leave out init_from, or name a model of such rows"
            )
        log.info("Starting from %s, with its encoder, vectors and spelling, and %s", path, head)
        if (theirs := folder.describe(path)["parser"]) != parser.name:
            log.warning("%s learnt from the trees of %s, and not %s", path, theirs, parser.name)

    def vocabulary(self, open_embedder: Callable[[], Embedder], seed: int) -> Vocabulary:
        return self.model.preprocessor.vocabulary

    def network_rows(self, network: Network, task: Task, train: Part) -> Part:
        return train

    def stages(
        self,
        settings: TrainSettings,
        network: Network,
        train: Part,
        data: TrainingSet,
        member: int,
        seed: int,
    ) -> list[Stage]:
        assert self.model.networks
        sources, preprocessor = self.model.networks.members, train.texts.preprocessor
        source = sources[member % len(sources)]
        params = transferred(source, network, preprocessor, self.keeps_head, seed)
        frozen = frozen_part(network, preprocessor, params, settings.freeze_encoder)
        frozen |= frozen_weights(preprocessor, source)
        if self.keeps_head and not settings.warmup_epochs:
            steps_per_epoch = math.ceil(len(train.examples) / settings.batch_size)
            settings = dataclasses.replace(settings, warmup_epochs=_WARMUP_STEPS / steps_per_epoch)
        rates = part_rates(preprocessor)
        return [Stage(MAIN_STAGE, network, settings, lambda: params, frozen, rates)]

    def fit_blend(
        self, inputs: "Inputs", train: Part, dev: Part, checkpointers: Sequence[Checkpointer]
    ) -> Fitted:
        from depcnn_jax.experiments.fitting.networks import MIN_DEV_IN_A_BLEND

        if len(dev.examples) < MIN_DEV_IN_A_BLEND:
            raise UserError(
                f"a blend trains no network with under {MIN_DEV_IN_A_BLEND} dev rows, so "
                "init_from would do nothing; name the recipe best, or add rows"
            )
        return super().fit_blend(inputs, train, dev, checkpointers)


class Continuation(WarmStart):
    """A start from the whole of a saved model, which must go on knowing what it knew.

    Attributes:
        thin: Its classes of which the rows have too few. With any, it is only corrected.
    """

    keeps_head = True
    thin: Sequence[str] = ()

    def with_pinned_rows(
        self, train: Sequence[Example], data: DataSettings, parser: Parser
    ) -> Sequence[Example]:
        if data.assignment == "hashed" and not self.learnt.is_complete:
            train = with_possibly_learnt_rows_pinned(train, self.model, parser)
        if not data.folds and len(train) < _FEWEST_TO_SPLIT:
            return [dataclasses.replace(row, train_only=True) for row in train]
        return train

    def fit_task(self, task: Task, train: Sequence[Example]) -> Task:
        return task.fit(train).warm_start(self.model.fitted_task)

    def prepare(self, task: Task, rows: Sequence[Example], parser: Parser) -> None:
        self.overlap = self.model.preprocessor.overlap
        self.thin = thin_classes(self.model, self.fit_task(task, rows), rows)
        self.only_corrects = bool(self.thin)
        self.trains_networks = bool(self.model.networks) and not self.thin
        super().prepare(task, rows, parser)

    def fit_blend(
        self, inputs: "Inputs", train: Part, dev: Part, checkpointers: Sequence[Checkpointer]
    ) -> Fitted:
        from depcnn_jax.experiments.fitting.warm_start.blend import continue_blend

        if thin := self.thin:
            log.info(
                "The rows have few or none of %s, so any network stays as it is, and only "
                "corrections are fitted",
                ", ".join(thin[:_MOST_NAMED]) + (", ..." if len(thin) > _MOST_NAMED else ""),
            )
        return continue_blend(self.model, thin, inputs, train, dev, checkpointers)

    def finished(self, fitted: Fitted, inputs: "Inputs", train: Part, dev: Part) -> Fitted:
        """Keeps the earlier temperature, thresholds and familiarity, unless dev can set them.

        A dev part that is small, or lacks some classes, would set the scale for the wrong texts.
        """
        model, earlier = fitted.model, self.model
        is_large = len(dev.examples) >= _ENOUGH_TO_CALIBRATE
        if not self.thin and (is_large or not earlier.familiarity):
            return with_familiarity(fitted, train, dev, earlier.familiarity)

        task = inputs.fit_task([*train.examples, *dev.examples])
        has_grown = task.outputs > earlier.fitted_task.outputs
        if isinstance(task, MultiLabel) and (has_grown or is_large):
            # Dev still chooses for the old labels of which the rows have enough.
            is_covered = np.isin(task.classes, [*{*earlier.classes} - {*self.thin}])
            chosen = model.require(MultiLabel, "continuing").thresholds
            task = task.replace(thresholds=np.where(is_covered, chosen, task.thresholds))
        learnt = train.joined(dev) if inputs.learns_dev else train
        familiarity = earlier.familiarity and earlier.familiarity.extended(learnt.texts)
        if familiarity and has_grown:
            counts = np.append(familiarity.earlier_classes, earlier.fitted_task.outputs)
            familiarity = dataclasses.replace(familiarity, earlier_classes=counts)
        # A blend that kept only its network has its calibration in that network's weight.
        scale = earlier.networks.weight if earlier.networks and not model.linear else 1.0
        model = model.replace(
            fitted_task=task, components=scaled(model.components, scale), familiarity=familiarity
        )
        return fitted._replace(model=model, dev_logits=scale * fitted.dev_logits)
