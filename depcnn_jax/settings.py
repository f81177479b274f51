"""A run's settings as small typed values, with the default of every config key.

Entry points turn a config into these, and each part of the package takes only its own.
docs/configuration.md explains the keys. A new key's default here must do what was done without it,
since that is its value in the stored runs and models that lack it.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from depcnn_jax.training.settings import TrainSettings

# The values of `learner`.
NETWORK, BLEND, SVM_CHARS = "network", "blend", "svm_chars"
SVMS = ("svm", "svm_tags", "svm_tfidf", SVM_CHARS)
TEXT_BASELINES = (*SVMS, "naive_bayes", "paragraph_vectors")
PAIR_BASELINES = (*TEXT_BASELINES, "word_count")
BASELINES = (*PAIR_BASELINES, "svm_questions")

POOLED = "pooled"  # The encoder that takes a transformer's own vector for a text.
AUTO = "auto"  # As a parser: none, unless the model needs one. As a dtype: the fastest.

# Values of `transformer.prompt`: what the model's files say, and stored runs' guess from its name.
AUTO_PROMPT, PROMPT_BY_NAME = "auto", "by_name"


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """The `data.*` keys: which examples to read, and how to split them."""

    train: str = ""
    dev: str = ""
    test: str = ""
    unlabelled: str = ""
    text_column: str = "text"
    text1_column: str = "text1"
    text2_column: str = "text2"
    query_column: str = "query"
    candidate_column: str = "candidate"
    label_column: str = "label"
    id_column: str = ""
    encoding: str = "utf-8"
    format: str = ""
    sheet: str = ""
    check_labels: bool = False
    exact_labels: bool = False
    decimal_mark: str = ""
    label_scale: str = "linear"
    train_only_column: str = ""
    group_column: str = ""
    split: str = "row"
    assignment: str = "dealt"
    whole_test: bool = False
    refit: bool = False
    folds: int = 0
    fold: int = -1
    seed: int = 0
    phrases: bool = False
    random_negatives: float = 0.0
    negative: tuple[str, ...] = ()
    positive: tuple[str, ...] = ()
    other_label: str = ""

    @property
    def folds_to_run(self) -> list[int]:
        """Every fold of a whole cross-validation, or else just `fold`, which may be -1."""
        return [*range(self.folds)] if self.folds and self.fold < 0 else [self.fold]


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    """The `model.*` keys. `extra` holds those that are fields of just one encoder."""

    encoder: str = "depcnn"
    plain_spelling: bool = False
    lowercase: bool = False
    correct_typos: bool = False
    several_topics: bool = False
    trees: str = "parsed"
    embedding: str = "static"
    vector_norm: float = 0.0
    dim: int = 300
    max_length: int = 50
    depth_span: int = 50
    windows: tuple[int, ...] = (3, 4, 5)
    filters: int = 100
    layers: int = 1
    relations: int = 15
    pooling: str = "global"
    slots: int = 2
    hidden: int = 0
    embedding_dropout: float = 0.0
    dropout_by_word: bool = False
    word_dropout: float = 0.0
    dropout: float = 0.5
    query_length: int = 0
    bilinear: bool = True
    differences: bool = False
    symmetric: bool = False
    overlap_features: bool = False
    overlap_embedding: bool = False
    soft_matches: bool = False
    similarity_weight: float = 0.0
    extra: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        extra = {key: as_tuples(value) for key, value in values.items()}
        common = {key: extra.pop(key) for key in cls().to_dict() if key in extra}
        return cls(**common, extra=extra)

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "extra"} | {**self.extra}


@dataclasses.dataclass(frozen=True)
class TransformerSettings:
    """The `transformer.*` keys, which apply to `hf:` vectors."""

    tune: bool = False
    joint: bool = False
    best_window: bool = False
    reads: str = "text"  # Only stored runs have `words` or `bare_words`.
    prompt: str = AUTO_PROMPT
    learning_rate: float = 0.0
    dropout: float = 0.1
    remat: bool = False


@dataclasses.dataclass(frozen=True)
class JobSettings:
    """The `job.*` keys, which change no result beyond rounding."""

    checkpoint_seconds: float = 300.0
    checkpoint_epochs: int = 0
    profile: bool = False
    keep_weights: bool = True
    together: int = 0


@dataclasses.dataclass(frozen=True)
class ReviewSettings:
    """The `review.*` keys: what the error analysis and the report hold."""

    baseline: bool = True
    errors: int = 10
    by: str = ""

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, map(str.strip, self.by.split(","))))


@dataclasses.dataclass(frozen=True)
class RunSettings:
    """Every setting of one run."""

    task: str = "classify"
    learner: str = NETWORK
    seed: int = 0
    ensemble: int = 1
    parser: str = "stanza:en"
    vectors: str = "glove:6B.300d"
    init_from: str = ""
    teacher: str = "transformer"
    data: DataSettings = dataclasses.field(default_factory=DataSettings)
    model: ModelSettings = dataclasses.field(default_factory=ModelSettings)
    transformer: TransformerSettings = dataclasses.field(default_factory=TransformerSettings)
    train: TrainSettings = dataclasses.field(default_factory=TrainSettings)
    job: JobSettings = dataclasses.field(default_factory=JobSettings)
    review: ReviewSettings = dataclasses.field(default_factory=ReviewSettings)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        sections: dict[str, Any] = {
            "data": DataSettings(**{key: as_tuples(v) for key, v in values["data"].items()}),
            "model": ModelSettings.from_dict(values["model"]),
            "transformer": TransformerSettings(**values["transformer"]),
            "train": TrainSettings(**values["train"]),
            "job": JobSettings(**values["job"]),
            "review": ReviewSettings(**values["review"]),
        }
        return cls(**{**values, **sections})

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"model": self.model.to_dict()}

    def at_fold(self, fold: int) -> Self:
        return dataclasses.replace(self, data=dataclasses.replace(self.data, fold=fold))

    @property
    def model_name(self) -> str:
        name = self.model.encoder if self.learner == NETWORK else self.learner
        name = "transformer" if name == POOLED and self.transformer.tune else name
        return name if self.ensemble == 1 else f"ensemble of {self.ensemble} {name}"

    @property
    def has_network(self) -> bool:
        return self.learner in (NETWORK, BLEND)

    @property
    def reads_vectors(self) -> bool:
        return self.has_network and self.model.embedding != "rand" and not self.init_from


def as_tuples(value: Any) -> Any:
    """Undoes JSON's turning of tuples into lists, since `jit` must hash what it is given."""
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value
