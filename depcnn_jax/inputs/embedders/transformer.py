"""`hf:` vectors: a transformer that is part of the network, or one that is run beforehand."""

import collections
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from depcnn_jax.inputs.embedders.base import Embedder, VectorOptions, WordVectors
from depcnn_jax.inputs.embedders.contextual import FlaxEmbedder
from depcnn_jax.inputs.embedders.torch_transformer import TorchEmbedder
from depcnn_jax.support.notices import stored_notice
from depcnn_jax.transformer import hub
from depcnn_jax.transformer.architecture import Unsupported
from depcnn_jax.transformer.pretrained import Pretrained, log_prompt, open_pretrained
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree

log = logging.getLogger(__name__)


class PieceEmbedder(Embedder):
    """The tokenizer and piece vectors of a transformer that runs inside the network.

    A word's own vector is the mean of its pieces'. It serves what needs no context, such as
    familiarity and soft matches. The encoder gets the transformer's states instead.
    """

    pretrained: Pretrained
    stored_as = "transformer_pieces"

    def __init__(self, pretrained: Pretrained, notice: str) -> None:
        self.pretrained, self.notice, self.dim = pretrained, notice, pretrained.architecture.dim

    @classmethod
    def accepts(cls, name: str) -> bool:
        return name.startswith(hub.PREFIX)

    @classmethod
    def locate(cls, name: str) -> str:
        return hub.PREFIX + hub.name_or_folder(name)

    @classmethod
    def identify(cls, name: str) -> str:
        return hub.identify(name)

    @classmethod
    def open(
        cls, name: str, identity: str, trees: Sequence[Tree], options: VectorOptions
    ) -> Embedder:
        """A transformer that is not trained, and gives only words' states, is run beforehand."""
        transformer = options.transformer
        if transformer.reads != "text":
            return TorchEmbedder.open(name, identity, trees, options)
        try:
            pretrained = open_pretrained(name, identity, transformer.prompt)
        except hub.Incomplete:
            raise
        except UserError as error:
            needs_torch = isinstance(error, Unsupported) or TorchEmbedder.is_cached(
                identity, options
            )
            if transformer.tune or transformer.joint or not needs_torch:
                raise
            return TorchEmbedder.open(name, identity, trees, options)
        if transformer.tune or transformer.joint or options.pooled:
            return cls(pretrained, hub.notice(name, identity))
        return FlaxEmbedder(pretrained, pretrained.path.name, hub.notice(name, identity))

    def save(self, folder: Path) -> None:
        self.pretrained.save(folder / self.stored_as, with_weights=False)

    @classmethod
    def load(cls, folder: Path, dim: int) -> Self:
        return cls(Pretrained(folder / cls.stored_as), stored_notice(folder))

    def log_coverage(self, counts: collections.Counter[str]) -> None:
        log_prompt(self.pretrained.tokenizer.prompt)
        shares = self.pretrained.tokenizer.unknown_shares(list(counts))
        unknown = np.dot(shares, list(counts.values())) / max(counts.total(), 1)
        if unknown > 0.1:
            message = "The transformer cannot read %.0f%% of the words; try a multilingual one"
            log.warning(message, 100 * unknown)

    def find(self, words: Sequence[str]) -> tuple[list[str], WordVectors]:
        spellings = self.spell(words)
        vectors = self.pretrained.tokenizer.word_vectors(spellings, self.pretrained.table)
        return spellings, dict(zip(spellings, vectors, strict=True))
