"""Contextual vectors: the last states of a frozen transformer, one for each word of a text."""

import dataclasses
import functools
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from jaxtyping import Float

from depcnn_jax.errors import UserError, require, unreadable
from depcnn_jax.progress import progress
from depcnn_jax.storage import files_digest, read_json, write_json
from depcnn_jax.text.cache import TextCache
from depcnn_jax.text.tree import chunks

PREFIX = "hf:"
_WINDOW = 512  # Pieces. Attention's cost grows with the square of this.
_PIECES_PER_CALL = 2048
_COPIES = 3  # Of a corpus's states, while a trainer puts them on its device.
_ALTERNATIVE = "set vectors to glove:6B.300d or spacy:en_core_web_lg"
_REMEDY = f"check the name and the network, name a model's folder, or {_ALTERNATIVE}"

Words = tuple[str, ...]
States = Float[np.ndarray, "words dim"]


@dataclasses.dataclass(frozen=True)
class TransformerSource:
    """A model's name on the Hugging Face hub, or its folder."""

    model: str

    @classmethod
    def named(cls, name: str) -> "TransformerSource":
        model = name.removeprefix(PREFIX)
        folder = Path(model).expanduser()
        return cls(str(folder.absolute()) if model and folder.is_dir() else model)

    @property
    def name(self) -> str:
        return PREFIX + self.model

    def identify(self) -> str:
        """Returns a hash of the folder's files, or the commit in the hub's local cache."""
        check_installed(_ALTERNATIVE)
        if Path(self.model).is_absolute():
            if not Path(self.model, "config.json").is_file():
                raise UserError(f"there is no config.json in {self.model}; {_REMEDY}")
            return files_digest(filter(Path.is_file, Path(self.model).iterdir()))
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        with unreadable(self.name, _REMEDY):
            config = try_to_load_from_cache(self.model, "config.json")
            return Path(config or hf_hub_download(self.model, "config.json")).parent.name

    def convert(self, folder: Path) -> None:
        """Writes the tokenizer and the weights, as safetensors, into a new folder."""
        options = {"revision": self.identify(), "trust_remote_code": False}
        with unreadable(self.name, _REMEDY):
            tokenizer, model = _load(self.model, **options)
            positions = getattr(model.config, "max_position_embeddings", _WINDOW)
            window = min(tokenizer.model_max_length, positions, _WINDOW)
            # A model that is not for text fails here, and not after the parsing.
            [states] = _word_states(tokenizer, model, window, [("a",)])
        tokenizer.save_pretrained(folder)
        model.save_pretrained(folder)
        write_json(folder / "sizes.json", {"dim": states.shape[1], "window": window})


class Transformer:
    """A converted model. PyTorch is imported only for texts that `cache` does not have."""

    def __init__(self, path: Path, cache: TextCache | None = None) -> None:
        self.path, self._cache, self._lock = path.absolute(), cache, threading.Lock()
        sizes = read_json(path / "sizes.json")
        self.dim: int = sizes["dim"]
        self._window: int = sizes["window"]

    def __reduce__(self) -> tuple:
        return Transformer, (self.path, self._cache)

    def states(self, texts: Sequence[Words]) -> dict[Words, States]:
        """Returns a vector for each word of each text: the mean of its pieces' states."""
        wanted = [text for text in dict.fromkeys(texts) if text]
        self._check_room(sum(map(len, wanted)))
        found: dict[Any, States] = {(): np.zeros((0, self.dim), np.float32)}
        for text, value in self._cache.read(wanted) if self._cache else ():
            found[text] = np.frombuffer(value, "<f4").reshape(-1, self.dim)

        missing = sorted((text for text in wanted if text not in found), key=len)
        with progress("Texts through the transformer", len(missing)) as advance:
            for chunk in chunks(missing):
                with self._lock:  # A tokenizer keeps the options of its last call.
                    states = _word_states(*self._loaded, self._window, chunk)
                found |= zip(chunk, states, strict=True)
                if self._cache:
                    self._cache.write({text: found[text].astype("<f4").tobytes() for text in chunk})
                advance(len(chunk))
        return found

    @functools.cached_property
    def _loaded(self) -> tuple[Any, Any]:
        check_installed("prepare these texts on a machine that has it")
        with unreadable(str(self.path), "delete it from the cache, or copy the model again"):
            return _load(str(self.path), trust_remote_code=False)

    def _check_room(self, words: int) -> None:
        needed, memory = _COPIES * words * self.dim * 4, psutil.virtual_memory().total
        if needed > memory:
            raise UserError(
                f"the contextual vectors of {words:,} words need {needed / 1e9:.1f} GB, and there "
                f"are {memory / 1e9:.1f}; use fewer texts or a narrower model, or {_ALTERNATIVE}"
            )


def check_installed(alternative: str) -> None:
    for module in ("transformers", "torch"):
        require(module, "transformers torch", alternative)


def _load(name: str, **options: Any) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    # Byte-level tokenizers would otherwise take each word for the middle of one.
    tokenizer = AutoTokenizer.from_pretrained(name, add_prefix_space=True, **options)
    return tokenizer, AutoModel.from_pretrained(name, dtype="float32", **options).eval()


def _word_states(tokenizer: Any, model: Any, window: int, texts: Sequence[Words]) -> list[States]:
    """A long text is read in windows that overlap. A word with no pieces gets zeros."""
    encoded = tokenizer(
        list(map(list, texts)),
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
        numbers, step = np.flatnonzero(lengths == length), _PIECES_PER_CALL // length
        for some in np.split(numbers, range(step, len(numbers), step)):
            pieces = torch.tensor([windows[number] for number in some])
            with torch.inference_mode():
                output = encoder(input_ids=pieces, attention_mask=torch.ones_like(pieces))
            yield from zip(some.tolist(), output.last_hidden_state.numpy(), strict=True)
