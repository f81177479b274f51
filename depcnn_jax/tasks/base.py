"""The task contract, and the table of tasks by name."""

import dataclasses
import json
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.reader import Layout
from depcnn_jax.inputs.labels import CLASSES, NUMBERS, SETS
from depcnn_jax.inputs.pair_features import Overlap
from depcnn_jax.inputs.preprocessor import Preprocessor
from depcnn_jax.inputs.vocabulary import Vocabulary
from depcnn_jax.models.catalog import build_encoder
from depcnn_jax.models.layers import Head
from depcnn_jax.models.registry import Registry
from depcnn_jax.settings import POOLED, ModelSettings, RunSettings, TransformerSettings, as_tuples
from depcnn_jax.support.errors import brief
from depcnn_jax.tasks.decoding import Decoder, Logits, MatchDecoder, Result, listed, plain
from depcnn_jax.transformer.pieces import Windows
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree, as_string, quote

ROLES = (("text",), ("text1", "text2"), ("query", "candidate"))

Scores = dict[str, float]


@typing.dataclass_transform(frozen_default=True, kw_only_default=True)
class Task(Decoder):
    """All that depends on the kind of label: targets, head, loss, decoding, calibration, scores.

    A subclass is a frozen dataclass, as a Flax module is. Its fields hold what `fit` and
    `calibrate` find, have defaults, and are saved with the model as JSON.
    `Decoder` has the members that turn logits into results, and `roles`, which is one of `ROLES`.
    docs/own-training.md has an example, and lists the members that are public.

    Attributes:
        goals: The scores that can pick the best epoch, where higher is better. The first is the
            task's main score.
        stratified: Whether splits spread each label evenly, as suits classes.
        label_kind: `CLASSES`, `SETS` or `NUMBERS`, or "" for labels of another kind.
        outcomes_are_proportions: Whether `outcomes` lie from 0 to 1, as Wilson's interval needs.
        encoders: How many encoders the texts are divided among.
        labels_nodes: Whether the loss is taken at each node, against `node_targets`.
        options: Which of the config keys that only some tasks take are this one's.
        learners: The values of `learner`, besides `network`, that can learn its targets.
    """

    goals: ClassVar[tuple[str, ...]] = ()
    stratified: ClassVar[bool] = False

    label_kind: ClassVar[str] = ""
    outcomes_are_proportions: ClassVar[bool] = False
    encoders: ClassVar[int] = 1
    labels_nodes: ClassVar[bool] = False
    scores_by_query: ClassVar[bool] = False
    options: ClassVar[tuple[str, ...]] = ()
    learners: ClassVar[tuple[str, ...]] = ()

    # Labels and learning.

    @classmethod
    def from_settings(cls, settings: RunSettings) -> Self:
        """Returns the task before it has seen data, or refuses settings that do not suit it."""
        return cls()

    def infer_label_format(self, examples: Sequence[Example]) -> Self:
        """Returns the task with what `read_label` needs to know of the training file's cells."""
        return self

    def read_label(self, label: str) -> Any:
        """Turns a file's cell into an example's label, or raises a `ValueError` that says why."""
        return label

    def knows_label(self, example: Example) -> bool:
        """Tells whether an example's label says anything about what the fitted task predicts."""
        return True

    def check_variety(self, examples: Sequence[Example]) -> None:
        """Refuses rows that all have one label, from which a new model could learn nothing."""

    def collect_classes(self, examples: Sequence[Example]) -> Self:
        """Returns the task with what all folds share, such as class names, before any split."""
        return self

    def fit(self, examples: Sequence[Example]) -> Self:
        """Returns the task with what it needs to know of the training part's labels."""
        return self

    def warm_start(self, earlier: Self) -> Self:
        """In fine-tuning, returns the task whose logits begin with those of an earlier model."""
        return earlier

    def head(self, settings: ModelSettings) -> nn.Module:
        """Returns the module that maps `(texts' vectors, overlap features, train)` to logits."""
        return Head(
            self.outputs,
            hidden=settings.hidden,
            dropout=settings.dropout,
            bilinear=self.is_for_pairs() and settings.bilinear,
            differences=settings.differences,
            symmetric=self.is_symmetric(settings),
        )

    def is_symmetric(self, settings: ModelSettings) -> bool:
        """Tells whether a pair must get the same result in either order."""
        return settings.symmetric

    def targets(self, examples: Sequence[Example]) -> Shaped[np.ndarray, "examples ..."]:
        """Returns the training examples' labels as the array that `loss` takes."""
        raise NotImplementedError

    def unobserved_outputs(self, examples: Sequence[Example]) -> list[int]:
        """Returns the places of the logits about which no example's label says anything."""
        return []

    def node_targets(self, example: Example, tree: Tree) -> Int[np.ndarray, " nodes"]:
        """With `labels_nodes`, returns the target of each node of an example's parse, or -1."""
        raise NotImplementedError

    def weights(
        self, targets: Shaped[np.ndarray, "examples ..."]
    ) -> Float[np.ndarray, " examples"]:
        """Returns each training example's weight in the loss."""
        return np.ones(len(targets), np.float32)

    def loss(
        self, logits: Float[Array, "examples outputs"], targets: Shaped[Array, "examples ..."]
    ) -> Float[Array, " examples"]:
        """Returns each example's loss. This runs under `jit`."""
        raise NotImplementedError

    def negative_log_likelihood(
        self, logits: Float[Array, "examples outputs"], targets: Shaped[Array, "examples ..."]
    ) -> Float[Array, ""]:
        """Returns the total that the weights of a blend's components are fitted to."""
        return self.loss(logits, targets).sum()

    def calibrate(self, examples: Sequence[Example], logits: Logits) -> Self:
        """Returns the task with what is chosen on dev, such as a temperature or a threshold."""
        return self.choose_thresholds(examples, logits)

    def choose_thresholds(self, examples: Sequence[Example], logits: Logits) -> Self:
        """Does the part of `calibrate` that is left where the logits have the right scale."""
        return self

    # Explanations.

    @property
    def explained_as(self) -> str:
        """What `explained` returns, in words."""
        return "the largest of the network's outputs"

    def explained(
        self, logits: Float[Array, "examples outputs"], final: Float[Array, "examples outputs"]
    ) -> Float[Array, " examples"]:
        """Returns the number that an explanation divides among the words: here the largest logit.

        `logits` are those of a faded text on the integration path, and `final` the real text's.
        """
        return jnp.take_along_axis(logits, final.argmax(1, keepdims=True), 1)[:, 0]

    # Scores.

    def scores(self, examples: Sequence[Example], logits: Logits) -> Scores:
        """Returns the `goals`, and any other scores."""
        raise NotImplementedError

    def scores_in_chunks(
        self, chunks: Iterable[tuple[Sequence[Example], Logits]], name: str = ""
    ) -> Scores:
        """Scores a stream of examples. With their file's `name`, it may warn about their labels."""
        examples, logits = zip(*chunks, strict=True)
        scores = self.scores([e for chunk in examples for e in chunk], np.concatenate(logits))
        if lacking := [goal for goal in self.goals if goal not in scores]:
            raise UserError(
                f"{type(self).__name__}.scores gives no {lacking[0]!r}, one of its goals"
            )
        return {name: float(score) for name, score in scores.items()}

    def outcomes(self, examples: Sequence[Example], logits: Logits) -> Sequence[float]:
        """Returns per-example scores whose mean is the main score, or else an empty list."""
        return []

    def scored_predictions(self, examples: Sequence[Example], logits: Logits) -> list[Any]:
        """Returns as much of each prediction as its example's label can be held against."""
        return [result["prediction"] for result in self.results(logits)]

    def is_right(
        self, examples: Sequence[Example], logits: Logits
    ) -> Bool[np.ndarray, " examples"]:
        pairs = zip(self.scored_predictions(examples, logits), examples, strict=True)
        return np.array([predicted == self.shown_label(e) for predicted, e in pairs], bool)

    def errors(self, examples: Sequence[Example], logits: Logits) -> Int[np.ndarray, " wrong"]:
        """Returns the places of the wrong predictions, with the worst first if it can tell."""
        predictions = self.scored_predictions(examples, logits)
        pairs = zip(predictions, map(self.shown_label, examples), strict=True)
        wrong = np.flatnonzero([predicted not in (None, label) for predicted, label in pairs])
        scores = np.array(self.outcomes(examples, logits))
        if len(scores) == len(examples):
            return wrong[np.argsort(scores[wrong], kind="stable")]
        return wrong

    def tables(
        self, labels: Sequence[Any], predictions: Sequence[Any]
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        """Returns tables about the test part for the report: by title, a dict for each row."""
        return {}

    # What every task does alike.

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, kw_only=True)(cls)

    def __post_init__(self) -> None:
        # As JSON will give them back, so that a saved model is the one that was scored.
        for name, value in json.loads(self._json()).items():
            object.__setattr__(self, name, as_tuples(value))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._json() == other._json()

    def __hash__(self) -> int:
        return hash((type(self), self._json()))

    def replace(self, **fields: Any) -> Self:
        """Returns a copy with other values in some fields."""
        return type(self)(**self.to_dict() | fields)

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._field_names()}

    def layout(self, options: Mapping[str, Any], **others: Any) -> Layout:
        """Returns how to read the task's files, given config keys or flags."""
        kinds = {"label_sets": self.label_kind == SETS, "label_numbers": self.label_kind == NUMBERS}
        return Layout.of(self.roles, options, has_spans=self.marked_spans > 0, **kinds, **others)

    def _windows(self, settings: ModelSettings, transformer: TransformerSettings) -> Windows:
        """Chooses how windows are pooled. One can decide a label or a match, but not a number."""
        reads_one_sequence = transformer.joint or not self.is_for_pairs()
        is_wanted = transformer.best_window or self.scores_by_query
        has_windows = settings.encoder == POOLED and not self.marked_spans  # One holds the spans.
        if not (has_windows and reads_one_sequence and is_wanted):
            return "mean"
        if isinstance(self, MatchDecoder):
            return "match"
        if self.label_kind == SETS:
            return "labels"
        return "classes" if self.label_kind == CLASSES else "mean"

    def preprocessor(
        self,
        settings: ModelSettings,
        vocabulary: Vocabulary,
        overlap: Overlap | None = None,
        transformer: TransformerSettings | None = None,
    ) -> Preprocessor:
        return Preprocessor(
            settings,
            vocabulary,
            overlap,
            texts=len(self.roles),
            encoders=self.encoders,
            symmetric=self.is_symmetric(settings),
            labels_nodes=self.labels_nodes,
            marked_spans=self.marked_spans,
            node_features=build_encoder(settings.encoder, settings.to_dict()).node_features,
            windows=self._windows(settings, transformer or TransformerSettings()),
            transformer=transformer or TransformerSettings(),
        )

    def read_labels(self, examples: Iterable[Example], strict: bool = True) -> Iterator[Example]:
        """Reads each label that is there. One that cannot be read stays, unless `strict`."""
        for example in examples:
            try:
                label = example.label and plain(self.read_label(example.label))
            except UserError:
                raise
            except ValueError as error:
                if strict:
                    cause = f"the label is {quote(example.label)}; {brief(error)}"
                    raise UserError(f"{example.where}: {cause}") from None
                label = example.label
            yield example if label is example.label else dataclasses.replace(example, label=label)

    def shown_label(self, example: Example) -> Any:
        """Returns an example's label as results spell it."""
        return example.label

    def record(self, example: Example, result: Result) -> Result:
        """Returns one line of `predict`'s output, or of a run's `predictions.jsonl`."""
        fields = {"id": example.id} if example.id else {}
        fields |= zip(self.roles, map(as_string, example.texts), strict=True)
        if example.label != "":
            fields["label"] = self.shown_label(example)
        return fields | result

    @classmethod
    def _field_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]

    def _json(self) -> str:
        return json.dumps(self.to_dict(), default=listed)


TASKS = Registry[type[Task]]("task")

_T = TypeVar("_T", bound=type[Task])


def register_task(name: str) -> Callable[[_T], _T]:
    """Makes a subclass of `Task` available as `task=name`. Use it as a decorator."""

    def adopt(cls: type) -> None:
        if not issubclass(cls, Task):
            raise TypeError(f"{cls.__name__} must subclass depcnn_jax.Task")
        for method in ("targets", "loss", "decode", "scores"):
            if getattr(cls, method) is getattr(Task, method):
                raise UserError(f"the task {cls.__name__} has no method {method}; define one")
        members = {*dir(Task)} - {"roles", "goals", "stratified", "outputs"}
        if taken := sorted(members & {*cls._field_names()}):
            raise UserError(
                f"Task has a member {taken[0]}; give {cls.__name__}'s field another name"
            )
        if isinstance(cls.goals, str) or not cls.goals:
            raise UserError(f'give {cls.__name__} a tuple of goals, as in goals = ("accuracy",)')
        if cls.roles not in ROLES:
            raise UserError(f"the roles of {cls.__name__} must be {' or '.join(map(str, ROLES))}")
        cls.name = name

    return TASKS.decorator(name, adopt)
