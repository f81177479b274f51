"""Frozen transformers of any architecture, run by PyTorch on a text's words one by one."""

import collections
import functools
import logging
import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from depcnn_jax import migrations
from depcnn_jax.inputs.embedders.base import VectorOptions
from depcnn_jax.inputs.embedders.contextual import ContextualEmbedder, States
from depcnn_jax.settings import AUTO_PROMPT, PROMPT_BY_NAME
from depcnn_jax.support import notices
from depcnn_jax.support.errors import require, unreadable
from depcnn_jax.support.storage import atomic, cache_dir, copy_folder, digest, read_json, write_json
from depcnn_jax.transformer import checkpoints, hub
from depcnn_jax.transformer.families import FAMILY_NAMES, refuse_own_code
from depcnn_jax.transformer.pretrained import log_prompt
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree

log = logging.getLogger(__name__)

_FORMAT = 2
_FOLDER = "transformer"
_WINDOW = 512  # Pieces. Attention's cost grows with the square of this.
_PIECES_PER_CALL = 2048
_PROBE = ("Where", "is", "the", "unbelievably", "old", "café", "?")
_ALTERNATIVE = f"name a {FAMILY_NAMES} model"

Words = tuple[str, ...]


class Reading(NamedTuple):
    """How a text's words are put to a transformer. By default they are bare.

    Attributes:
        spaced: Whether a tokenizer that needs a space before each word gets one.
        prefix: Words that the model was trained to see before a text.
    """

    spaced: bool = False
    prefix: Words = ()


class TorchEmbedder(ContextualEmbedder):
    """A converted model. PyTorch is imported only for texts that the cache does not have.

    Args:
        path: The converted model.
        reading: How texts are put to it.
        notice: Its source and licence, if they are known.
    """

    stored_as = _FOLDER

    def __init__(self, path: Path, identity: str, reading: Reading, notice: str = "") -> None:
        super().__init__(identity)
        self.notice = notice or notices.unrecorded_transformer_notice(path)
        self.path = path.absolute()
        self._reading = reading
        self._lock = threading.Lock()
        self._sizes = read_json(path / "sizes.json")
        self.dim = self._sizes["dim"]

    def __reduce__(self) -> tuple:
        return TorchEmbedder, (self.path, self._identity, self._reading, self.notice)

    @classmethod
    def is_cached(cls, identity: str, options: VectorOptions) -> bool:
        return _converted(identity, options).exists()

    @classmethod
    def open(cls, name: str, identity: str, trees: Sequence[Tree], options: VectorOptions) -> Self:
        if not (path := _converted(identity, options)).exists():
            _check_installed(_ALTERNATIVE)
            log.info("Preparing the transformer %s; this is done once", name)
            try:
                with atomic(path) as scratch:
                    _convert(name, hub.identify(name), scratch)
            except OSError:
                if not path.exists():  # Otherwise another job was quicker.
                    raise
        prompt, reading = options.transformer.prompt, Reading()
        if prompt == AUTO_PROMPT:
            prompt = read_json(path / "sizes.json")["prompt"]
        elif prompt == PROMPT_BY_NAME:
            prompt = checkpoints.prompt_by_name(name)
        if options.transformer.reads != "bare_words":
            reading = Reading(spaced=True, prefix=tuple(re.findall(r"\w+|\S", prompt)))
        return cls(path, f"{identity} {digest(reading)}", reading, hub.notice(name, identity))

    def save(self, folder: Path) -> None:
        copy_folder(self.path, folder / _FOLDER)
        write_json(folder / _FOLDER / "sizes.json", self._sizes | self._reading._asdict())

    @classmethod
    def load(cls, folder: Path, dim: int) -> Self:
        _check_installed("use a model with static vectors")
        stored = migrations.transformer_sizes(read_json(folder / _FOLDER / "sizes.json"))
        reading = Reading(stored["spaced"], tuple(stored["prefix"]))
        return cls(folder / _FOLDER, "", reading, notices.stored_notice(folder))

    def log_coverage(self, counts: collections.Counter[str]) -> None:
        log_prompt(" ".join(self._reading.prefix))

    def compute(self, trees: Sequence[Tree]) -> list[States]:
        prefix = self._reading.prefix
        with self._lock:  # A tokenizer keeps the options of its last call.
            texts = [prefix + tree.tokens for tree in trees]
            computed = _word_states(*self._loaded, self._sizes["window"], texts)
        return [rows[len(prefix) :] for rows in computed]

    @functools.cached_property
    def _loaded(self) -> tuple[Any, Any, str]:
        _check_installed("prepare these texts on a machine that has it")
        with unreadable(str(self.path), "delete it from the cache, or copy the model again"):
            tokenizer, model = _load(str(self.path), trust_remote_code=False)
        import torch

        model = model.to("cuda" if torch.cuda.is_available() else "cpu")
        return tokenizer, model, _space_before_words(tokenizer) if self._reading.spaced else ""


def _converted(identity: str, options: VectorOptions) -> Path:
    """An earlier release's run goes on with the copy that its checkpoints fit."""
    format = 1 if options.transformer.prompt == PROMPT_BY_NAME else _FORMAT
    return cache_dir("vectors") / digest([format, identity])


def _convert(name: str, revision: str, folder: Path) -> None:
    """Writes the tokenizer and the weights, as safetensors, into a new folder."""
    with unreadable(name, hub.REMEDY):
        refuse_own_code(name, hub.read(name, "config.json"))
        # Offline, `transformers` would take a file that was never fetched for an absent one.
        for file in ("tokenizer_config.json", "tokenizer.json"):
            hub.read(name, file)
        prompt = checkpoints.own_prompt(name)
        options = {"revision": revision, "trust_remote_code": False}
        tokenizer, model = _load(hub.name_or_folder(name), **options)
        positions = getattr(model.config, "max_position_embeddings", _WINDOW)
        # XLNet gives -1 for no limit.
        window = min(size for size in (tokenizer.model_max_length, positions, _WINDOW) if size > 0)
        # A model that is not for text fails here, and not after the parsing.
        [states] = _word_states(tokenizer, model, "", window, [("a",)])
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    write_json(folder / "sizes.json", {"dim": states.shape[1], "window": window, "prompt": prompt})


def _check_installed(alternative: str) -> None:
    for module in ("transformers", "torch"):
        require(module, "transformers torch", alternative)


def _load(name: str, **options: Any) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    # Byte-level tokenizers would otherwise take each word for the middle of one.
    tokenizer = AutoTokenizer.from_pretrained(name, add_prefix_space=True, **options)
    model, report = AutoModel.from_pretrained(
        name, dtype="float32", output_loading_info=True, **options
    )
    # PyTorch draws at random whatever is missing. Only the encoder's last states are used.
    unused = ("pooler.", *["decoder."] * model.config.is_encoder_decoder)
    if missing := [key for key in report["missing_keys"] if not key.startswith(unused)]:
        raise checkpoints.missing_weights(name, min(missing))
    return tokenizer, model.eval()


def _space_before_words(tokenizer: Any) -> str:
    """Returns what must lead each word for it to get the pieces that it has in running text.

    Generic tokenizers, such as ModernBERT's, ignore `add_prefix_space`.
    """
    running = [tokenizer(space + " ".join(_PROBE))["input_ids"] for space in ("", " ")]
    for space in ("", " "):
        by_word = tokenizer([space + word for word in _PROBE], is_split_into_words=True)
        if by_word["input_ids"] in running:
            return space
    raise UserError(f"this transformer's pieces do not keep to the bounds of words; {_ALTERNATIVE}")


def _word_states(
    tokenizer: Any, model: Any, space: str, window: int, texts: Sequence[Words]
) -> list[States]:
    """A long text is read in windows that overlap. A word with no pieces gets zeros."""
    encoded = tokenizer(
        [[space + word for word in text] for text in texts],
        is_split_into_words=True,
        split_special_tokens=True,  # A text that says "[SEP]" is only text.
        truncation=True,
        max_length=window,
        stride=window // 4,
        return_overflowing_tokens=True,
    )
    bounds = np.cumsum([0, *map(len, texts)])
    totals = np.zeros((bounds[-1], model.config.hidden_size), np.float32)
    counts = np.zeros((bounds[-1], 1), np.float32)
    for number, states in _piece_states(model, encoded["input_ids"]):
        words = np.array([-1 if word is None else word for word in encoded.word_ids(number)])
        rows = bounds[encoded["overflow_to_sample_mapping"][number]] + words[words >= 0]
        np.add.at(totals, rows, states[words >= 0])
        np.add.at(counts, rows, 1)
    return np.split(totals / np.maximum(counts, 1), bounds[1:-1])


def _piece_states(
    model: Any, windows: Sequence[Sequence[int]]
) -> Iterator[tuple[int, Float[np.ndarray, "pieces dim"]]]:
    """Yields each window's number and states. Windows of one length go together, unpadded."""
    import torch

    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    lengths = np.array(list(map(len, windows)))
    for length in np.unique(lengths[lengths > 0]):
        numbers = np.flatnonzero(lengths == length)
        step = _PIECES_PER_CALL // length
        for batch in np.split(numbers, range(step, len(numbers), step)):
            pieces = torch.tensor([windows[number] for number in batch], device=model.device)
            with torch.inference_mode():
                output = encoder(input_ids=pieces, attention_mask=torch.ones_like(pieces))
            yield from zip(batch.tolist(), output.last_hidden_state.cpu().numpy(), strict=True)
    torch.cuda.empty_cache()  # JAX cannot reserve what PyTorch keeps for reuse.
