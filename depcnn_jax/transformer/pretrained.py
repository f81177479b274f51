"""A pretrained transformer: converted once into the cache, and then used with no other library."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Float, Int
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from depcnn_jax.settings import AUTO_PROMPT, PROMPT_BY_NAME, as_tuples
from depcnn_jax.support.errors import unreadable
from depcnn_jax.support.forks import refuse_forked_process
from depcnn_jax.support.progress import progress
from depcnn_jax.support.storage import (
    atomic,
    cache_dir,
    digest,
    link_or_copy,
    read_json,
    write_json,
)
from depcnn_jax.transformer import checkpoints, hub
from depcnn_jax.transformer.architecture import Architecture, Unsupported
from depcnn_jax.transformer.families import FAMILY_NAMES
from depcnn_jax.transformer.modules import Transformer, word_states
from depcnn_jax.transformer.pieces import Pieces, Sequences, Shape
from depcnn_jax.transformer.tokenizing import Passage, PieceTokenizer
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

_FORMAT = 2
_DESCRIPTION, _TOKENIZER = "transformer.json", "tokenizer.json"
_TABLE, _WEIGHTS = "table.npy", "weights.safetensors"
_DAMAGED = "delete it from the cache, or copy the whole model again"
_TEXTS_AT_ONCE = 4096

TextOrPair = str | Sequence[str]


class Pretrained:
    """A transformer's architecture, tokenizer and weights, as `load_transformer` returns them.

    Attributes:
        module: The Linen module, with no dropout.
        table: The vector of every piece. It is read from disk only as far as it is used.
    """

    architecture: Architecture
    module: Transformer
    table: Float[np.ndarray, "vocabulary dim"]

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        with unreadable(str(path), _DAMAGED):
            stored = read_json(path / _DESCRIPTION)
            self.architecture = Architecture(
                **{name: as_tuples(value) for name, value in stored["architecture"].items()}
            )
            self.table = np.load(path / _TABLE, mmap_mode="r")
            tokenizer = Tokenizer.from_file(str(path / _TOKENIZER))
        self.tokenizer = PieceTokenizer(tokenizer, self.architecture.window, stored["prompt"])
        self.module = Transformer(self.architecture)

    def __reduce__(self) -> tuple:
        return Pretrained, (self.path,)

    def read_weights(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Returns a new copy of the module's parameters, and any classifier's kernel and bias."""
        with unreadable(str(self.path), _DAMAGED):
            params = traverse_util.unflatten_dict(load_file(self.path / _WEIGHTS), sep="/")
        return params, params.pop("classifier", {})

    @property
    def params(self) -> dict[str, Any]:
        """The parameters of `module`."""
        return self._on_device[0]

    def pack(self, texts: Sequence[TextOrPair]) -> tuple[Float[np.ndarray, "pieces dim"], Pieces]:
        """Returns the two arguments of `module` for some texts, or pairs that are read jointly."""
        _refuse_one_string(texts)
        sequences = self._sequences(texts)
        picks = np.arange(len(sequences))
        pieces = sequences.batch(picks, [sequences.least_shape(picks[None])])
        return sequences.vectors[np.ravel(pieces.vector_rows)], pieces

    def embed(self, texts: Sequence[TextOrPair]) -> Float[np.ndarray, "texts pooled"]:
        """Returns each text's pooled vector, as `sentence-transformers` does before normalising."""
        return self._pooled(texts, by_window=False)[0]

    def logits(self, texts: Sequence[TextOrPair]) -> Float[np.ndarray, "texts labels"]:
        """Applies a sequence classifier's own head, such as a cross-encoder's to pairs.

        A long text or pair has each label's largest logit in any window.
        """
        if not self.architecture.labels:
            raise Unsupported("this transformer has no classifier; use a cross-encoder")
        classifier = self._on_device[1]
        vectors, starts = self._pooled(texts, by_window=True)
        return np.maximum.reduceat(vectors @ classifier["kernel"] + classifier["bias"], starts)

    def word_states(self, passages: Sequence[Passage]) -> Iterator[Float[np.ndarray, "words dim"]]:
        """Yields each text's words' vectors: the mean state of the pieces that they overlap."""
        sequences = self.tokenizer.sequences(list(zip(passages)), self.table)
        counts = np.array([len(passage.spans) for passage in passages])
        for picks, shape in sequences.in_order():
            sizes = np.where(picks < 0, 0, counts[picks])
            ends = np.cumsum(sizes)
            capacity = shape.pieces * int(ends[-1] // shape.pieces + 1)
            states = self._run(
                _of_words, sequences, picks, shape, capacity, (ends - sizes)[:, None]
            )
            yield from np.split(states, ends)[: (picks >= 0).sum()]

    def save(self, folder: Path, with_weights: bool) -> None:
        """Writes a new folder. A network that holds its own weights needs none in there."""
        folder.mkdir()
        for name in (_DESCRIPTION, _TOKENIZER, _TABLE, *[_WEIGHTS] * with_weights):
            link_or_copy(self.path / name, folder / name)

    @functools.cached_property
    def _on_device(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        refuse_forked_process()
        params, classifier = self.read_weights()
        return jax.device_put(params), classifier

    def _sequences(self, texts: Sequence[TextOrPair], by_window: bool = False) -> Sequences:
        examples = [[Passage(t)] if isinstance(t, str) else list(map(Passage, t)) for t in texts]
        return self.tokenizer.sequences(examples, self.table, joint=True, by_window=by_window)

    def _pooled(
        self, texts: Sequence[TextOrPair], by_window: bool
    ) -> tuple[Float[np.ndarray, "rows pooled"], Int[np.ndarray, " texts"]]:
        """Returns a vector for each text, or for each of its windows, and each text's first row."""
        _refuse_one_string(texts)
        vectors, bounds = [np.zeros((0, self.architecture.pooled_dim), np.float32)], [0]
        with progress("Texts through the transformer", len(texts)) as advance:
            for start in range(0, len(texts), _TEXTS_AT_ONCE):
                whole = self._sequences(texts[start : start + _TEXTS_AT_ONCE], by_window)
                sequences = whole.by_window() if by_window else whole
                ends = whole.example_bounds[1:] if by_window else np.arange(len(whole)) + 1
                bounds += (bounds[-1] + ends).tolist()
                for picks, shape in sequences.in_order():
                    picked = picks >= 0
                    vectors.append(self._run(_pooled, sequences, picks, shape, len(picks))[picked])
                    advance(int(np.isin(picks[picked] + 1, ends).sum()))
        return np.concatenate(vectors), np.array(bounds[:-1], int)

    def _run(
        self,
        method: Any,
        sequences: Sequences,
        picks: np.ndarray,
        shape: Shape,
        outputs: int,
        first_words: np.ndarray | None = None,
    ) -> np.ndarray:
        refuse_forked_process()
        pieces = sequences.batch(picks, [shape], first_words)
        vectors = sequences.vectors[np.ravel(pieces.vector_rows)]
        return np.asarray(_apply(self.module, method, outputs, self.params, vectors, pieces))


def load_transformer(name: str, prompt: str = AUTO_PROMPT) -> Pretrained:
    """Opens a pretrained transformer, by its name on the Hugging Face hub or by its folder.

    It is downloaded and converted on first use. No code from the hub is ever run.

    Args:
        prompt: What it reads before each text. By default that is what its own files say.
    """
    pretrained = open_pretrained(name, hub.identify(name), prompt)
    log_prompt(pretrained.tokenizer.prompt)
    return pretrained


def open_pretrained(name: str, identity: str, prompt: str) -> Pretrained:
    """Opens the cache's copy, for which the model itself need not be at hand."""
    key = [_FORMAT, identity, prompt]
    if prompt == PROMPT_BY_NAME:  # An earlier release's run, whose checkpoints fit that copy.
        key = [1, identity, checkpoints.prompt_by_name(name)]
    path = cache_dir("transformers") / digest(key)
    if not path.exists():
        try:
            with atomic(path) as scratch:
                scratch.mkdir()
                _convert(name, prompt, scratch)
        except OSError:
            if not path.exists():  # Otherwise another job was quicker.
                raise
    return Pretrained(path)


def log_prompt(prompt: str) -> None:
    log.info("The transformer reads %s before each text", repr(prompt) if prompt else "no prompt")


def _refuse_one_string(texts: Sequence[TextOrPair]) -> None:
    if isinstance(texts, str):
        raise UserError("each character of a string would be a text; pass a list of texts")


def _convert(name: str, prompt: str, folder: Path) -> None:
    try:
        with unreadable(name, hub.REMEDY):
            description = checkpoints.describe(name, prompt)
            log.info("Preparing the transformer %s; this is done once", name)
            weights = checkpoints.read_weights(name, description)
    except Unsupported as reason:
        remedy = reason.remedy or (
            f"name a {FAMILY_NAMES} model, or use this one as frozen vectors, with "
            "transformer.tune and transformer.joint off"
        )
        raise Unsupported(f"{name} {reason}, so it cannot run in Flax; {remedy}") from None
    np.save(folder / _TABLE, weights.pop("table"))
    save_file(weights, folder / _WEIGHTS)
    description.tokenizer.save(str(folder / _TOKENIZER), pretty=False)
    architecture = dataclasses.asdict(description.architecture)
    stored = {"architecture": architecture, "prompt": description.prompt}
    write_json(folder / _DESCRIPTION, stored)


@jax.jit(static_argnums=(0, 1, 2))
def _apply(module: Transformer, method: Any, outputs: int, params: Any, *inputs: Any) -> Any:
    # Accelerators round products by default, which would let a text's batch show in its result.
    with jax.default_matmul_precision("highest"):
        return module.apply({"params": params}, *inputs, outputs, method=method)


def _pooled(module: Transformer, vectors: Array, pieces: Pieces, texts: int) -> Array:
    return module.pool(module(vectors, pieces), pieces, texts)


def _of_words(module: Transformer, vectors: Array, pieces: Pieces, words: int) -> Array:
    return word_states(module(vectors, pieces), pieces, words)
