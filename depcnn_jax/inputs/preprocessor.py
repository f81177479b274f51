"""From parsed examples to a network's inputs."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float, Int

from depcnn_jax.inputs.mean_vectors import mean_vectors
from depcnn_jax.inputs.pair_features import Overlap, soft_matches
from depcnn_jax.inputs.text.spelling import Spelling
from depcnn_jax.inputs.text.transforms import around_spans, controlled
from depcnn_jax.inputs.text.typos import TypoCorrector
from depcnn_jax.inputs.vocabulary import Vocabulary
from depcnn_jax.settings import ModelSettings, TransformerSettings
from depcnn_jax.trees.corpus import Corpus
from depcnn_jax.trees.dataset import Dataset
from depcnn_jax.trees.distances import DISTANCES, OFFSETS, PATH_DISTANCE, with_span_distances
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import SPAN_FEATURES, Tree

if TYPE_CHECKING:
    from depcnn_jax.transformer.pieces import Windows
    from depcnn_jax.transformer.pretrained import Pretrained


@dataclasses.dataclass(frozen=True)
class Preprocessor:
    """Turns parsed examples into a `Dataset`, with all that was fitted on the training data.

    Attributes:
        settings: The `model.*` config keys.
        vocabulary: The words, relations and pretrained vectors.
        overlap: What the overlap features were fitted to, if the model has them.
        texts: The number of texts in an example.
        encoders: How many encoders those are divided among.
        symmetric: Whether the order of a pair's texts must not matter.
        labels_nodes: Whether the task has a label on each node.
        transformer: The `transformer.*` config keys.
        spelling: What typos are judged by, if not by the subword tokenizer that is at hand.
        windows: How a long example's windows give its logits.
        marked_spans: The number of marked spans in each text.
        node_features: The names of the trees' features that the encoder reads.
    """

    settings: ModelSettings
    vocabulary: Vocabulary
    overlap: Overlap | None = None
    texts: int = 1
    encoders: int = 1
    symmetric: bool = False
    labels_nodes: bool = False
    transformer: TransformerSettings = dataclasses.field(default_factory=TransformerSettings)
    spelling: Spelling | None = None
    windows: "Windows" = "mean"
    marked_spans: int = 0
    node_features: Sequence[str] = ()

    @property
    def pretrained(self) -> "Pretrained | None":
        """The transformer that is part of the network, if there is one."""
        return self.vocabulary.embedder.pretrained

    @property
    def max_lengths(self) -> list[int]:
        """The words that each encoder reads of a text."""
        longest = self.settings.max_length
        if self.encoders == 1:
            return [longest]
        return [self.settings.query_length or longest, longest]

    def check_features(self, trees: Sequence[Tree]) -> None:
        """Refuses training trees that all lack a feature which the encoder reads."""
        known = {name for tree in trees for name in tree.features}
        if spans := self.marked_spans:
            known.update(OFFSETS[:spans], DISTANCES[:spans], [PATH_DISTANCE])
        for name in self.node_features:
            if name not in known:
                raise UserError(
                    f"{self.settings.encoder} reads the feature {name}, which no training text "
                    f"has; put {name}=NUMBER in CoNLL-U's last column, or in Tree.features"
                )

    def read(self, examples: Sequence[Sequence[Tree]]) -> "Texts":
        """Returns parsed examples as a model reads them, cut around any spans and without typos."""
        cut, longest = 0, self.settings.max_length
        if self.marked_spans:
            cut = sum(len(tree.words) > longest for [tree] in examples)
            examples = [(around_spans(tree, longest),) for [tree] in examples]
        if not self.settings.correct_typos:
            return Texts(examples, self, cut=cut)
        corrected, corrections = self._typos.correct(examples)
        return Texts(corrected, self, corrections, cut)

    @functools.cached_property
    def _typos(self) -> TypoCorrector:
        return TypoCorrector(self.vocabulary, self.spelling)

    def encode(self, examples: Sequence[Sequence[Tree]]) -> Dataset:
        trees = [tree for example in examples for tree in example]
        others = [tree for example in examples for tree in reversed(example)]
        corpora = []
        for number, max_length in enumerate(self.max_lengths):
            its_texts = slice(number, None, self.encoders)
            corpus = self.corpus(trees[its_texts], max_length)
            if self.settings.overlap_embedding and self.texts > 1:
                shared = _shared_nodes(trees[its_texts], others[its_texts], corpus.lengths)
                corpus = dataclasses.replace(corpus, shared=shared)
            corpora.append(corpus)
        features = self.features(examples)
        if self.overlap and self.settings.soft_matches:
            matches = soft_matches(examples, corpora, self.overlap.rarity, self.symmetric)
            features = np.hstack([features, matches])
        lengths = self.max_lengths * (self.texts // self.encoders)
        dataset = Dataset(tuple(corpora), features)
        return self._with_pieces(dataset, examples, lengths, self.windows != "mean")

    def encode_singly(self, trees: Sequence[Tree]) -> Dataset:
        """Makes each text an example, even for a model of pairs. In ranking, it is a candidate."""
        *_, length = self.max_lengths
        return self._with_pieces(Dataset.of(self.corpus(trees, length)), list(zip(trees)), [length])

    def _with_pieces(
        self,
        dataset: Dataset,
        examples: Sequence[Sequence[Tree]],
        max_lengths: Sequence[int],
        by_window: bool = False,
    ) -> Dataset:
        if not (pretrained := self.pretrained):
            return dataset
        # Only an export with a transformer ships these.
        from depcnn_jax.inputs.text.passages import passage
        from depcnn_jax.transformer.dataset import PieceDataset

        read = functools.partial(passage, marked_spans=self.marked_spans)
        passages = [list(map(read, trees, max_lengths)) for trees in examples]
        sequences = pretrained.tokenizer.sequences(
            passages, pretrained.table, self.transformer.joint, self.symmetric, by_window
        )
        return PieceDataset(dataset.corpora, dataset.features, sequences)

    def corpus(self, trees: Sequence[Tree], max_length: int) -> Corpus:
        features = (*SPAN_FEATURES[: self.marked_spans], *self.node_features)
        corpus = Corpus.encode(list(map(self.seen, trees)), self.vocabulary, max_length, features)
        return with_span_distances(corpus, self.marked_spans) if self.marked_spans else corpus

    def seen(self, tree: Tree) -> Tree:
        """Returns the tree that the encoder gets for a parsed one."""
        return controlled(tree, self.settings.trees, self.vocabulary.seed)

    def features(
        self, examples: Sequence[Sequence[Tree]]
    ) -> Float[np.ndarray, "examples features"]:
        if self.overlap:
            return self.overlap.features(examples)
        return np.zeros((len(examples), 0), np.float32)

    def describe_cut(self, count: int) -> str:
        lengths = " and ".join(map(str, dict.fromkeys(self.max_lengths)))
        return f"Texts cut to the model's {lengths} words: {count}"


@dataclasses.dataclass(frozen=True)
class Texts:
    """Each example's trees, and their arrays, which are encoded only if a model needs them."""

    trees: Sequence[Sequence[Tree]]
    preprocessor: Preprocessor
    corrections: Sequence[Mapping[str, str]] = ()  # By example, if any: each typo, and its reading.
    cut: int = 0  # How many of the trees have been cut around their spans.

    def __len__(self) -> int:
        return len(self.trees)

    @functools.cached_property
    def dataset(self) -> Dataset:
        dataset = self.preprocessor.encode(self.trees)
        if not self.cut:
            return dataset
        [corpus] = dataset.corpora
        return dataclasses.replace(dataset, corpora=(dataclasses.replace(corpus, cut=self.cut),))

    @functools.cached_property
    def has_empty_text(self) -> Bool[np.ndarray, " examples"]:
        return np.array([not all(tree.words for tree in trees) for trees in self.trees], bool)

    @functools.cached_property
    def mean_vectors(self) -> Float[np.ndarray, "examples texts dim"]:
        """Each text's mean starting vector, at unit length."""
        means = np.stack([mean_vectors(corpus) for corpus in self.dataset.corpora], 1)
        return means.reshape(len(self), -1, means.shape[-1])


def _shared_nodes(
    trees: Sequence[Tree], others: Sequence[Tree], lengths: Int[np.ndarray, " texts"]
) -> Bool[np.ndarray, " nodes"]:
    texts = zip(trees, (other.word_set for other in others), lengths, strict=True)
    return np.fromiter(
        (word.lower() in known for tree, known, length in texts for word in tree.words[:length]),
        bool,
    )
