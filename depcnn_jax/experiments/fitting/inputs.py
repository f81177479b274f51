"""From a run's settings to its data, with every quick check before any slow work."""

import copy
import dataclasses
import itertools
import logging
from collections.abc import Sequence

from depcnn_jax.experiments.fitting.part import Part, hash_examples
from depcnn_jax.experiments.fitting.pool_terms import bounded_vocabulary
from depcnn_jax.experiments.fitting.warm_start.starts import choose_start
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.augmentation import with_phrases, with_random_negatives
from depcnn_jax.inputs.embedders.base import Embedder
from depcnn_jax.inputs.embedders.catalog import (
    embedder_class,
    identify_vectors,
    open_embedder,
    prepared_vectors,
)
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.pair_features import Overlap
from depcnn_jax.inputs.parsers import parser_for
from depcnn_jax.inputs.sources import keep_examples, load_examples
from depcnn_jax.inputs.splits import Splits, Splitter, without_learnt_rows
from depcnn_jax.inputs.vocabulary import Vocabulary
from depcnn_jax.models.catalog import ENCODERS, build_encoder
from depcnn_jax.models.registry import Plugin, Registry
from depcnn_jax.settings import BLEND, NETWORK, POOLED, SVM_CHARS, ModelSettings, RunSettings
from depcnn_jax.support.errors import located
from depcnn_jax.support.storage import digest
from depcnn_jax.tasks import TASKS, Task
from depcnn_jax.tasks.checks import check_label_kind, column_hints, dry_run
from depcnn_jax.training.optimizers import LOSSES, OPTIMIZERS
from depcnn_jax.trees.tree import Tree

log = logging.getLogger(__name__)


class Inputs:
    """The labelled examples, parser and vectors that a run's settings name.

    Examples that are `given` take the place of the files.

    Attributes:
        task: The task, which has collected the classes and is yet to be fitted to a split.
        start: What the model starts from, which is nothing or the model of `init_from`.
        whole: The parts with all their rows. `given` lacks those that must not be scored.
    """

    def __init__(self, settings: RunSettings, given: Splits | None = None) -> None:
        self.settings, data, model = settings, settings.data, settings.model
        task = TASKS[settings.task].from_settings(settings)
        self.parser = parser_for(settings.parser, ENCODERS[model.encoder].trees, model)
        self.parser.check_installed_or_cached()
        self._vectors = settings.vectors if settings.reads_vectors else ""
        tools = {"vectors": identify_vectors(self._vectors)}
        self.start = choose_start(settings)

        self._layout = task.layout(vars(data), kept_columns=settings.review.columns)
        self._as_read = given or self._read_files(task)
        self.task, self.whole = self._read_labels(task)
        self.splitter = Splitter(
            data.seed, data.split, self.task.stratified, data.assignment, data.exact_labels
        )
        self.given = self._without_leaks(self.whole)
        if not given:
            train, dev, _ = self.splits()  # Fails now if there are too few rows for the folds.
            dry_run(self.fit_task(train), dev or train)

        self.start.prepare(self.task, self.given.train, self.parser)
        tools["parser"] = self.parser.identity
        self._identities = _hashes(self.whole) | tools | self.start.identities

    def _read_files(self, task: Task) -> Splits:
        data = self.settings.data
        tested = "test" if data.test else "train"  # Only that file needs ids and kept columns.

        def read(part: str) -> Sequence[Example]:
            layout = dataclasses.replace(self._layout, needs_extras=part == tested)
            return load_examples(name, part, layout) if (name := getattr(data, part)) else []

        with column_hints(task):
            splits = Splits(*map(read, Splits._fields))
        check_label_kind(task, splits.train, data.check_labels, self.start.keeps_head)
        return splits

    def _read_labels(self, task: Task) -> tuple[Task, Splits]:
        """Returns the task with its classes, and the examples with their labels read."""
        task = task.infer_label_format(self._as_read.train)
        self.parser.marked_spans = task.marked_spans
        splits = Splits(*(list(task.read_labels(part)) for part in self._as_read))
        for example in itertools.chain(*splits):
            with located(example.where):
                for text in example.texts:
                    self.parser.check_text(text)
        if not self.start.keeps_head:
            task.check_variety(splits.train)
        return task.collect_classes(splits.train), splits

    def _without_leaks(self, splits: Splits) -> Splits:
        """Keeps the rows that were or will be learnt out of the parts that are scored."""
        data, by_query = self.settings.data, self.task.scores_by_query
        is_hashed = data.assignment == "hashed"
        kept = without_learnt_rows(splits, self.start.learnt, is_hashed, by_query, data.whole_test)
        return kept._replace(train=self.start.with_pinned_rows(kept.train, data, self.parser))

    @property
    def learner(self) -> str:
        """That of the settings, unless corrections make a blend of a continued model."""
        return BLEND if self.start.only_corrects else self.settings.learner

    @property
    def refits_networks(self) -> bool:
        """Whether the networks are trained again with the dev rows, if those were only held out."""
        is_fine_tuned = self.learner == NETWORK and self.settings.transformer.tune
        return is_fine_tuned and self.settings.data.refit and not self.given.dev

    @property
    def learns_dev(self) -> bool:
        """Whether the model ends by learning its dev rows, as a blend's linear components do."""
        return self.refits_networks or (self.learner in (BLEND, SVM_CHARS) and not self.given.dev)

    def fit_task(self, train: Sequence[Example]) -> Task:
        return self.start.fit_task(self.task, train)

    def blank_model(self, train: Part) -> Model:
        """Returns a model with its task fitted to the training part, and no component."""
        return Model(self.fit_task(train.examples), self.parser, train.texts.preprocessor)

    @property
    def identities(self) -> dict[str, str]:
        """The hashes of all that the run reads. Edited code of the user's makes another run."""
        code = {kind: digest(plugin.source) for kind, plugin in plugins(self.settings).items()}
        model = self.settings.model
        if names := build_encoder(model.encoder, model.to_dict()).node_features:
            texts = (text for part in self.whole for example in part for text in example.texts)
            given = (text.features if isinstance(text, Tree) else {} for text in texts)
            code["node features"] = digest([list(map(each.get, names)) for each in given])
        return self._identities | code

    @staticmethod
    def key(settings: RunSettings) -> str:
        """Hashes the settings that the inputs depend on. Runs with one key can share theirs."""
        task = TASKS[settings.task].from_settings(settings)
        parser = [settings.parser, ENCODERS[settings.model.encoder].trees]
        parser += map(str, (settings.model.plain_spelling, settings.model.lowercase))
        vectors = settings.reads_vectors and settings.vectors
        start = [vectors, settings.init_from, settings.train.new_head, settings.teacher]
        return digest([settings.task, task.to_dict(), vars(settings.data), *parser, start])

    def with_settings(self, settings: RunSettings) -> "Inputs":
        """Returns these inputs for a run with the same `key`, or for another of its folds."""
        other = copy.copy(self)
        other.settings = settings
        return other

    def splits(self, with_test: bool = True) -> Splits:
        """Returns the run's three parts. Those of a whole cross-validation are its first fold's.

        Where there are too few rows to hold any out, dev or test is empty.
        """
        data = self.settings.data
        splits = self.splitter.fill(self.given, data.folds, max(data.fold, 0))
        return splits if with_test else splits._replace(test=[])

    def splits_for_no_test(self) -> Splits:
        """Returns the parts for a model that is only to be kept, which holds out dev alone."""
        return self.splitter.with_dev(self.given)

    def encode(self, splits: Splits, taught: Sequence[Example] = ()) -> list[Part]:
        """Parses the three parts, and fits a preprocessor on the first.

        That part gains any phrases and random negatives, and then the rows that a teacher labelled.
        """
        settings, model, splits = self.settings, self.settings.model, self._with_phrases(splits)
        if rate := settings.data.random_negatives:
            splits = splits._replace(train=with_random_negatives(splits.train, rate, settings.seed))
        count, splits = len(splits.train), splits._replace(train=[*splits.train, *taught])
        parsed = self.parse(splits)
        log.info("Examples: %s to train on, %s dev, %s test", *(f"{len(p):,}" for p in splits))

        labelled, taught_trees = parsed[0][:count], parsed[0][count:]
        trees = [tree for example in labelled for tree in example]
        of_pool = [tree for example in taught_trees for tree in example]
        if settings.has_network:
            vocabulary = self.start.vocabulary(lambda: self._embedder(trees), settings.seed)
            vocabulary = vocabulary.extended([*trees, *of_pool], model.relations)
            vocabulary = bounded_vocabulary(vocabulary, labelled, taught_trees)
        else:
            vocabulary = no_vocabulary(model)
            model = dataclasses.replace(model, overlap_features=False, soft_matches=False)
        overlap = self.start.overlap or (Overlap.fit(labelled) if model.overlap_features else None)
        preprocessor = self.task.preprocessor(model, vocabulary, overlap, settings.transformer)
        if settings.has_network:
            preprocessor.check_features(trees)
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
        self.prepare_texts([*given.train, *given.dev, *self.whole.test])
        if embedder_class(self._vectors).reads_training_texts:
            for fold in data.folds_to_run:
                self.encode(self.with_settings(self.settings.at_fold(fold)).splits())
        if self._vectors:
            prepared_vectors(self._vectors).record(self._identities["vectors"])
        self.parser.record()
        for part, examples in self._as_read._asdict().items():
            if examples:
                keep_examples(examples, getattr(data, part), part, self._layout)
        return given

    def prepare_texts(self, examples: Sequence[Example]) -> None:
        """Puts the examples' trees into the cache, with any vectors that no split changes."""
        parsed, _, _ = self.parse(Splits(examples, [], []))
        if not embedder_class(self._vectors).reads_training_texts:
            self._embedder().prepare([tree for trees in parsed for tree in trees])

    def _embedder(self, trees: Sequence[Tree] = ()) -> Embedder:
        model, transformer = self.settings.model, self.settings.transformer
        pooled = model.encoder == POOLED
        return open_embedder(
            self._vectors, trees, model.dim, transformer=transformer, pooled=pooled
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


def no_vocabulary(settings: ModelSettings) -> Vocabulary:
    """Returns an empty vocabulary for a linear baseline, which has its own terms."""
    return Vocabulary((), ("",), ("",), open_embedder("", dim=settings.dim))


def _hashes(splits: Splits) -> dict[str, str]:
    """Hashes each part's examples. Stored runs hold these, so the names must stay."""
    hashes = {name: hash_examples(part) for name, part in splits._asdict().items() if part}
    if train_only := [row for row, example in enumerate(splits.train) if example.train_only]:
        hashes["train_only"] = digest(train_only)
    if any(groups := [example.group for example in splits.train]):
        hashes["groups"] = digest(groups)
    for name, part in splits._asdict().items():
        if len({example.observed_labels for example in part}) > 1:
            hashes[f"judged in {name}"] = digest([example.observed_labels for example in part])
    return hashes
