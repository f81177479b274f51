"""From a run's settings to its data, with every quick check before any slow work."""

import copy
import dataclasses
import functools
import logging
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from depcnn_jax.experiments.fitting.coverage import thin_classes
from depcnn_jax.experiments.fitting.unrecorded_rows import with_possibly_learnt_rows_pinned
from depcnn_jax.inference import folder
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.scrubbing import scrubbed
from depcnn_jax.inputs.augmentation import with_phrases, with_random_negatives
from depcnn_jax.inputs.embedders import (
    Embedder,
    embedder_class,
    identify_vectors,
    open_embedder,
    prepared_vectors,
)
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.columns import MissingColumn
from depcnn_jax.inputs.fingerprints import LearntRows
from depcnn_jax.inputs.labels import SETS, name_as_text
from depcnn_jax.inputs.pair_features import Overlap
from depcnn_jax.inputs.parsers import get_parser, parser_for
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.sources import keep_examples, load_examples, plain_form
from depcnn_jax.inputs.splits import Splits, Splitter, without_learnt_rows
from depcnn_jax.inputs.vocabulary import Vocabulary
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.models.registry import Plugin, Registry
from depcnn_jax.settings import BLEND, NETWORK, POOLED, SVM_CHARS, RunSettings
from depcnn_jax.support.errors import located
from depcnn_jax.support.storage import digest
from depcnn_jax.tasks import TASKS, Task
from depcnn_jax.tasks.checks import check_label_kind, dry_run, hint_for_columns
from depcnn_jax.training.optimizers import LOSSES, OPTIMIZERS
from depcnn_jax.trees.tree import Tree

log = logging.getLogger(__name__)

_FEWEST_TO_SPLIT = 20  # Fewer new rows could measure nothing, and may each be a correction.


@dataclasses.dataclass(frozen=True)
class Part:
    """The train, dev or test examples, and their texts as a model reads them."""

    examples: Sequence[Example]
    texts: Texts

    @property
    def identity(self) -> str:
        return _hash(self.examples)

    @property
    def sample_weights(self) -> Float[np.ndarray, " examples"]:
        return np.array([example.weight for example in self.examples], np.float32)

    def joined(self, other: "Part") -> "Part":
        texts = Texts([*self.texts.trees, *other.texts.trees], self.texts.preprocessor)
        return Part([*self.examples, *other.examples], texts)

    def with_class_names(self, task: Task) -> "Part":
        """Adds each class's name as an example of it, which helps where a class has few rows."""
        classes = () if task.is_for_pairs() else getattr(task, "classes", ())
        names = [
            Example((words,), [name] if task.label_kind == SETS else name)
            for name in classes
            if (words := name_as_text(name))
        ]
        trees = get_parser("chain").parse_groups([name.texts for name in names])
        return self.joined(Part(names, Texts(trees, self.texts.preprocessor)))


class Inputs:
    """The labelled examples, parser and vectors that a run's settings name.

    Examples that are `given` take the place of the files.

    Attributes:
        task: The task, which has collected the classes and is yet to be fitted to a split.
        base_model: The model of `init_from`, if there is one.
        whole: The parts with all their rows. `given` lacks those that must not be scored.
    """

    def __init__(self, settings: RunSettings, given: Splits | None = None) -> None:
        self.settings, data = settings, settings.data
        task = TASKS[settings.task].from_settings(settings)
        self.parser = parser_for(
            settings.parser, ENCODERS[settings.model.encoder].trees, settings.model
        )
        self.parser.check_installed_or_cached()
        self._vectors = settings.vectors if settings.reads_vectors else ""
        vectors_identity = identify_vectors(self._vectors)
        # Its parser is not used, and so need not be installed.
        base = folder.load(settings.init_from, "given") if settings.init_from else None
        self.base_model = scrubbed(base) if base else None

        self._layout = layout = task.layout(vars(data), kept_columns=settings.review.columns)
        tested = "test" if data.test else "train"  # Only that file needs ids and kept columns.
        layouts = {p: dataclasses.replace(layout, needs_extras=p == tested) for p in Splits._fields}
        names = {part: getattr(data, part) for part in Splits._fields}
        try:
            self._as_read = given or Splits(
                *(
                    load_examples(name, part, layouts[part]) if name else []
                    for part, name in names.items()
                )
            )
        except MissingColumn as error:
            hint = hint_for_columns(task, error.header)
            raise (error.with_remedy(hint) if hint else error) from None
        if not given:
            is_continued = bool(self.continued_model)
            check_label_kind(task, self._as_read.train, data.check_labels, is_continued)
        task = task.infer_label_format(self._as_read.train)
        self.given = Splits(*(list(task.read_labels(part)) for part in self._as_read))
        for example in (example for part in self.given for example in part):
            with located(example.where):
                for text in example.texts:
                    self.parser.check_text(text)
        if not self.continued_model:
            task.check_variety(self.given.train)
        self.task = task.collect_classes(self.given.train)
        hashes = {name: _hash(part) for name, part in self.given._asdict().items() if part}
        if train_only := [
            row for row, example in enumerate(self.given.train) if example.train_only
        ]:
            hashes["train_only"] = digest(train_only)
        for name, part in self.given._asdict().items():
            if len({example.observed_labels for example in part}) > 1:
                hashes[f"judged in {name}"] = digest([example.observed_labels for example in part])

        self.splitter = Splitter(
            data.seed, data.split, task.stratified, data.assignment, data.exact_labels
        )
        is_hashed = data.assignment == "hashed"
        self.whole = self.given
        self.given = without_learnt_rows(
            self.whole, self.inherited_rows, is_hashed, task.scores_by_query, data.whole_test
        )
        if is_hashed and self.continued_model and not self.inherited_rows.is_complete:
            pinned = with_possibly_learnt_rows_pinned(
                self.given.train, self.continued_model, self.parser
            )
            self.given = self.given._replace(train=pinned)
        if self.continued_model and not data.folds and len(self.given.train) < _FEWEST_TO_SPLIT:
            pinned = [dataclasses.replace(row, train_only=True) for row in self.given.train]
            self.given = self.given._replace(train=pinned)
        if not given:
            train, dev, _ = self.splits()  # Fails now if there are too few rows for the folds.
            dry_run(self.fit_task(train), dev or train)

        self._identities = {**hashes, "parser": self.parser.identity, "vectors": vectors_identity}
        if self.base_model:
            self._identities["init_from"] = folder.identify(settings.init_from)
            self._announce(self.base_model)

    @property
    def continued_model(self) -> Model | None:
        """The model of `init_from`, if its head is kept too."""
        return None if self.settings.train.new_head else self.base_model

    @property
    def inherited_rows(self) -> LearntRows:
        """The rows that the model of `init_from` and its ancestors have learnt."""
        return self.base_model.learnt if self.base_model else LearntRows()

    @functools.cached_property
    def thin_classes(self) -> list[str]:
        """Those of a continued model that have too few rows. With any, it is only corrected."""
        rows, earlier = self.given.train, self.continued_model
        return thin_classes(earlier, self.fit_task(rows), rows) if earlier else []

    @property
    def refits_networks(self) -> bool:
        """Whether the networks are trained again with the dev rows, if those were only held out."""
        settings = self.settings
        is_fine_tuned = settings.learner == NETWORK and settings.transformer.tune
        return is_fine_tuned and settings.data.refit and not (self.given.dev or self.thin_classes)

    @property
    def learns_dev(self) -> bool:
        """Whether the model ends by learning its dev rows, as a blend's linear components do."""
        is_linear = self.settings.learner in (BLEND, SVM_CHARS) or bool(self.thin_classes)
        return self.refits_networks or (is_linear and not self.given.dev)

    def fit_task(self, train: Sequence[Example]) -> Task:
        task, earlier = self.task.fit(train), self.continued_model
        return task.warm_start(earlier.fitted_task) if earlier else task

    def blank_model(self, train: Part) -> Model:
        """Returns a model with its task fitted to the training part, and no component."""
        return Model(self.fit_task(train.examples), self.parser, train.texts.preprocessor)

    @property
    def identities(self) -> dict[str, str]:
        """The hashes of all that the run reads. Edited code of the user's makes another run."""
        code = {kind: digest(plugin.source) for kind, plugin in plugins(self.settings).items()}
        return self._identities | code

    @staticmethod
    def key(settings: RunSettings) -> str:
        """Is the same for runs that can share their inputs."""
        task = TASKS[settings.task].from_settings(settings)
        parser = [settings.parser, ENCODERS[settings.model.encoder].trees]
        parser += map(str, (settings.model.plain_spelling, settings.model.lowercase))
        vectors = [settings.reads_vectors and settings.vectors, settings.init_from]
        return digest([settings.task, task.to_dict(), vars(settings.data), *parser, vectors])

    def with_settings(self, settings: RunSettings) -> "Inputs":
        """Returns these inputs for a run with the same `key`, or for another of its folds."""
        other = copy.copy(self)
        other.settings = settings
        vars(other).pop("thin_classes", None)  # It depends on `train.new_head`.
        return other

    def splits(self, with_test: bool = True) -> Splits:
        """Returns the run's three parts. Those of a whole cross-validation are its first fold's.

        Where there are too few rows to hold any out, dev or test is empty.
        """
        data = self.settings.data
        splits = self.splitter.fill(self.given, data.folds, max(data.fold, 0))
        return splits if with_test else splits._replace(test=[])

    def encode(self, splits: Splits) -> list[Part]:
        """Parses the three parts, and fits a preprocessor on the first.

        That part gains any phrases and random negatives.
        """
        settings, model, splits = self.settings, self.settings.model, self._with_phrases(splits)
        if rate := settings.data.random_negatives:
            splits = splits._replace(train=with_random_negatives(splits.train, rate, settings.seed))
        parsed = self.parse(splits)
        log.info("Examples: %s to train on, %s dev, %s test", *(f"{len(p):,}" for p in splits))

        trees = [tree for example in parsed[0] for tree in example]
        if self.base_model:
            vocabulary = self.base_model.preprocessor.vocabulary.extended(trees, model.relations)
        elif settings.has_network:
            blank = Vocabulary.blank(self._embedder(trees), settings.seed)
            vocabulary = blank.extended(trees, model.relations)
        else:  # A linear baseline has its own terms.
            vocabulary = Vocabulary((), ("",), ("",), open_embedder("", dim=model.dim))
            model = dataclasses.replace(model, overlap_features=False, soft_matches=False)
        overlap = self.continued_model.preprocessor.overlap if self.continued_model else None
        overlap = overlap or (Overlap.fit(parsed[0]) if model.overlap_features else None)
        preprocessor = self.task.preprocessor(model, vocabulary, overlap, settings.transformer)
        parts = list(map(Part, splits, map(preprocessor.read, parsed)))
        if settings.has_network and (cut := sum(part.texts.dataset.cut for part in parts)):
            log.warning(preprocessor.describe_cut(cut))
        return parts

    def parse(self, splits: Splits) -> list[list[Sequence[Tree]]]:
        """Returns the trees of each part's examples. A text that recurs is parsed once."""
        if not embedder_class(self._vectors).reads_training_texts:
            self._embedder()  # A bad file should not wait for the parser.
        texts = [example.texts for part in splits for example in part]
        trees = iter(self.parser.parse_groups(texts, cache=True))
        return [[next(trees) for _ in part] for part in splits]

    def prepare(self) -> Splits:
        """Puts all that any run on these inputs reads into the cache. Returns what was parsed."""
        data, given = self.settings.data, self._with_phrases(self.given)
        parsed = self.parse(given._replace(test=self.whole.test))
        if embedder_class(self._vectors).reads_training_texts:
            for fold in data.folds_to_run:
                self.encode(self.with_settings(self.settings.at_fold(fold)).splits())
        else:
            everything = [tree for part in parsed for trees in part for tree in trees]
            self._embedder().prepare(everything)
        if self._vectors:
            prepared_vectors(self._vectors).record(self._identities["vectors"])
        self.parser.record()
        for part, examples in self._as_read._asdict().items():
            if examples:
                keep_examples(examples, getattr(data, part), part, self._layout)
        return given

    def _embedder(self, trees: Sequence[Tree] = ()) -> Embedder:
        model, transformer = self.settings.model, self.settings.transformer
        pooled = model.encoder == POOLED
        return open_embedder(
            self._vectors, trees, model.dim, transformer=transformer, pooled=pooled
        )

    def _announce(self, source: Model) -> None:
        name, head = self.settings.init_from, "its head" if self.continued_model else "a new head"
        log.info("Starting from %s, with its encoder, vectors and spelling, and %s", name, head)
        if (parser := folder.describe(name)["parser"]) != self.parser.name:
            log.warning(
                "%s learnt from the trees of %s, and not %s", name, parser, self.parser.name
            )

    def _with_phrases(self, splits: Splits) -> Splits:
        if not self.settings.data.phrases:
            return splits
        classes, exact = self.task.to_dict()["classes"], self.settings.data.exact_labels
        return splits._replace(train=with_phrases(splits.train, classes, exact))


def plugins(settings: RunSettings) -> dict[str, Plugin]:
    """Returns the user's own code that a run calls, by its kind."""
    named: list[tuple[Registry, str]] = [
        (ENCODERS, settings.model.encoder),
        (TASKS, settings.task),
        (LOSSES, settings.train.loss),
        (OPTIMIZERS, settings.train.optimizer),
    ]
    return {table.kind: table.plugins[name] for table, name in named if name in table.plugins}


def _hash(examples: Sequence[Example]) -> str:
    return digest([(*map(plain_form, e.texts), e.label) for e in examples])
