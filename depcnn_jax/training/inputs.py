"""From a config to the data of a run, with every quick check before any slow work."""

import copy
import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from depcnn_jax.config import check_config, reads_vectors
from depcnn_jax.data.dataset import Dataset, Encoding
from depcnn_jax.data.examples import Example, class_ids, class_names, warn_of_rare_classes
from depcnn_jax.data.negatives import with_random_negatives
from depcnn_jax.data.overlap import Overlap
from depcnn_jax.data.phrases import with_phrases
from depcnn_jax.data.reader import Layout
from depcnn_jax.data.sources import keep_examples, load_examples, plain_form
from depcnn_jax.data.splits import Splits, fill_splits, warn_of_repeats
from depcnn_jax.data.tasks import TASKS
from depcnn_jax.errors import UserError, located
from depcnn_jax.inference.labels import Labels
from depcnn_jax.models.encoder import PLUGINS, encoder_class
from depcnn_jax.storage import digest
from depcnn_jax.text.parsers import get_parser
from depcnn_jax.text.transformer import Transformer
from depcnn_jax.text.tree import Tree
from depcnn_jax.text.vector_sources import SKIPGRAM
from depcnn_jax.text.vectors import identify_vectors, open_vectors, prepared_vectors
from depcnn_jax.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Part:
    """The train, dev or test part, parsed."""

    examples: Sequence[Example]
    trees: Sequence[Sequence[Tree]]

    @property
    def identity(self) -> str:
        return _hash(self.examples)

    def label_ids(self, classes: Sequence[str]) -> Int[np.ndarray, " examples"]:
        return np.array(class_ids((example.label for example in self.examples), classes))


@dataclasses.dataclass(frozen=True)
class Encoded(Part):
    """A part with the arrays that a network reads."""

    dataset: Dataset


class Inputs:
    """The labelled examples, parser and vectors that a config names.

    Examples that are `given` take the place of the config's files.
    """

    def __init__(self, config: ConfigDict, given: Splits | None = None) -> None:
        self._config, data = config, config.data
        self.task = TASKS[config.task]
        self.parser = get_parser(config.parser, encoder_class(config.model.encoder).trees)
        self.parser.check_installed_or_cached()
        self._vectors = config.vectors if reads_vectors(config) else None
        vectors_identity = identify_vectors(self._vectors) if self._vectors else ""

        self._layout = layout = Layout.of(self.task.roles, data.to_dict())
        self.given = given or Splits(
            *(
                load_examples(data[part], part, layout) if data[part] else []
                for part in Splits._fields
            )
        )
        for example in (example for part in self.given for example in part):
            with located(example.where):
                for text in example.texts:
                    self.parser.check_text(text)
        self.classes = class_names(self.given.train)
        if -1 in class_ids([*data.negative, *data.positive], self.classes):
            raise UserError(
                f"data.negative and data.positive must name classes of {data.train}, which has "
                f"{', '.join(self.classes[:20])}; set both to '()' for no two-class score"
            )
        self.labels = Labels(self.task, self.classes, data.negative, data.positive)
        self.splits(0)  # Fails now if there are too few rows.
        warn_of_rare_classes(self.given.train, self.classes)
        if self.given.dev or self.given.test:
            warn_of_repeats(self.given)

        hashes = {name: _hash(part) for name, part in self.given._asdict().items() if part}
        self.identities = {**hashes, "parser": self.parser.identity, "vectors": vectors_identity}
        if plugin := PLUGINS.get(config.model.encoder):  # Edited code makes another run.
            self.identities["encoder"] = digest(plugin.source)

    @staticmethod
    def key(config: ConfigDict) -> str:
        """Is the same for configs that can share their inputs."""
        encoder = config.model.encoder
        parser = [config.parser, encoder_class(encoder).trees]
        others = [reads_vectors(config) and config.vectors, encoder in PLUGINS and encoder]
        return digest([config.task, config.data.to_dict(), *parser, *others])

    def under(self, config: ConfigDict) -> "Inputs":
        """Returns these inputs for a config with the same `key`, or another of its folds."""
        other = copy.copy(self)
        other._config = config
        return other

    def splits(self, fold: int) -> Splits:
        data = self._config.data
        return fill_splits(self.given, data.seed, data.folds, fold, data.split)

    def parts(self, splits: Splits) -> list[Part]:
        """Adds any phrases and random negatives to the training part, and parses all three."""
        config, splits = self._config, self._with_phrases(splits)
        if rate := config.data.random_negatives:
            splits = splits._replace(train=with_random_negatives(splits.train, rate, config.seed))
        parsed = self.parse(splits)
        log.info("Examples: %s to train on, %s dev, %s test", *(f"{len(p):,}" for p in splits))
        return list(map(Part, splits, parsed))

    def encode(self, splits: Splits) -> tuple[Encoding, list[Encoded]]:
        """Fits an encoding on the training part, and encodes all three parts with it."""
        config, model, parsed = self._config, self._config.model, self.parts(splits)
        vocabulary = Vocabulary.fit(
            [tree for trees in parsed[0].trees for tree in trees],
            self._vectors,
            dim=model.dim,
            relations=model.relations,
            seed=config.seed,
        )
        overlap = Overlap.fit(parsed[0].trees) if model.overlap_features else None
        encoding = Encoding(self.task, model.to_dict(), vocabulary, overlap)
        parts = [Encoded(part.examples, part.trees, encoding.encode(part.trees)) for part in parsed]
        if cut := sum(part.dataset.cut for part in parts):
            log.warning(encoding.describe_cut(cut))
        return encoding, parts

    def parse(self, splits: Splits) -> list[list[Sequence[Tree]]]:
        """Returns the trees of each part's examples. A text that recurs is parsed once."""
        if self._vectors and self._vectors != SKIPGRAM:
            open_vectors(self._vectors)  # A bad file should not wait for the parser.
        texts = [example.texts for part in splits for example in part]
        trees = iter(self.parser.parse_groups(texts, cache=True))
        return [[next(trees) for _ in part] for part in splits]

    def prepare(self) -> Splits:
        """Puts all that any run on these inputs reads into the cache. Returns what was parsed."""
        data, given = self._config.data, self._with_phrases(self.given)
        parsed = self.parse(given)
        if self._vectors == SKIPGRAM:  # Each fold trains its own.
            for fold in range(data.folds) if data.folds and data.fold < 0 else [max(data.fold, 0)]:
                self.encode(self.splits(fold))
        elif self._vectors and isinstance(found := open_vectors(self._vectors), Transformer):
            found.states([tree.tokens for part in parsed for trees in part for tree in trees])
        if self._vectors:
            prepared_vectors(self._vectors).record(self.identities["vectors"])
        self.parser.source.record(self.parser.identity)
        for part, examples in self.given._asdict().items():
            if examples:
                keep_examples(examples, data[part], part, self._layout)
        return given

    def _with_phrases(self, splits: Splits) -> Splits:
        if not self._config.data.phrases:
            return splits
        return splits._replace(train=with_phrases(splits.train, self.classes))


def prepare(config: ConfigDict) -> dict[str, int]:
    """Puts a config's examples, trees and vectors into the cache, which is then all that it needs.

    Returns:
        The number of examples in each part that the config gives, phrases included.
    """
    check_config(config)
    return {name: len(part) for name, part in Inputs(config).prepare()._asdict().items()}


def _hash(examples: Sequence[Example]) -> str:
    return digest([(*map(plain_form, e.texts), e.label) for e in examples])
