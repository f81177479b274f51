"""Where word vectors come from: GloVe, a spaCy model, the user's file, or the training texts."""

import collections
import dataclasses
import importlib.metadata
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from depcnn_jax.downloads import Download
from depcnn_jax.errors import UserError, check_choice, require
from depcnn_jax.storage import digest, files_digest, read_json
from depcnn_jax.text.lines import open_bytes, suffix
from depcnn_jax.text.spacy_models import spacy_folder
from depcnn_jax.text.tree import Tree
from depcnn_jax.text.vector_files import Entry, read_binary_vectors, read_text_vectors

GLOVE = Download(
    "https://nlp.stanford.edu/data/glove.6B.zip",
    "617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb",
)
_GLOVE_NAMES = [f"glove:6B.{dim}d" for dim in (50, 100, 200, 300)]
SKIPGRAM = "skipgram"
# The depCNN paper's window and count. One worker makes the vectors the same every time.
_WORD2VEC = {"sg": 1, "window": 5, "min_count": 5, "workers": 1, "seed": 0}
_SKIPGRAM_WORDS = 5_000_000
_ALTERNATIVE = (
    "set vectors to glove:6B.300d, spacy:en_core_web_lg or a GloVe, word2vec or fastText file, "
    "or model.embedding to rand for none"
)


class VectorSource(Protocol):
    @property
    def name(self) -> str: ...

    def identify(self) -> str:
        """Returns a hash of the content, or fails at once if the source is missing."""

    def entries(self) -> Iterator[Entry]: ...


def get_source(name: str, trees: Sequence[Tree] = (), dim: int = 0) -> VectorSource:
    """Returns a source by its name. Only `skipgram` reads the training `trees` and `dim`."""
    if name == SKIPGRAM:
        return _Skipgram(list(dict.fromkeys(tree.tokens for tree in trees)), dim)
    if name.startswith("glove:"):
        check_choice("vectors", name, _GLOVE_NAMES)
        return _Glove(name)
    if name.startswith("spacy:"):
        return _Spacy(name)
    return _File(str(Path(name).expanduser().absolute()))


@dataclasses.dataclass(frozen=True)
class _Glove:
    name: str

    def identify(self) -> str:
        return f"{self.name} {GLOVE.checksum}"

    def entries(self) -> Iterator[Entry]:
        member = f"{self.name.replace(':', '.')}.txt"
        path = GLOVE.fetch(
            f"fetch it by hand, unzip it and set vectors to {member}; "
            "spacy:en_core_web_lg serves too"
        )
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            yield from read_text_vectors(file, member)


@dataclasses.dataclass(frozen=True)
class _Spacy:
    name: str

    def _vocab_folder(self) -> Path:
        folder = spacy_folder(self.name.removeprefix("spacy:"), _ALTERNATIVE)
        if read_json(folder / "meta.json")["vectors"]["keys"] <= 0:
            raise UserError(f"{self.name} has no table of word vectors; {_ALTERNATIVE}")
        return folder / "vocab"

    def identify(self) -> str:
        folder = self._vocab_folder()
        return files_digest([folder / "vectors", folder / "key2row"])

    def entries(self) -> Iterator[Entry]:
        folder = self._vocab_folder()
        from spacy.vocab import Vocab

        vocab = Vocab().from_disk(folder)
        words = collections.defaultdict(list)
        for key, row in vocab.vectors.key2row.items():
            words[row].append(vocab.strings[key])
        for row in sorted(words):
            yield words[row], vocab.vectors.data[row]


@dataclasses.dataclass(frozen=True)
class _Skipgram:
    sentences: Sequence[Sequence[str]]
    dim: int
    name: str = SKIPGRAM

    def identify(self) -> str:
        require("gensim", "gensim", _ALTERNATIVE)
        return digest([importlib.metadata.version("gensim"), _WORD2VEC])

    def entries(self) -> Iterator[Entry]:
        self.identify()
        from gensim.models import Word2Vec

        sentences = [[word.lower() for word in sentence] for sentence in self.sentences]
        model = Word2Vec(vector_size=self.dim, **_WORD2VEC)
        model.build_vocab(sentences)
        if not model.wv.index_to_key:
            raise UserError(
                f"no word occurs {model.min_count} times in the training texts, as skipgram "
                f"needs; add texts, or {_ALTERNATIVE}"
            )
        # A small corpus needs many passes to see enough words.
        passes = np.clip(_SKIPGRAM_WORDS // model.corpus_total_words, 5, 50)
        model.train(sentences, total_examples=len(sentences), epochs=int(passes))
        yield from (([word], model.wv[word]) for word in model.wv.index_to_key)


@dataclasses.dataclass(frozen=True)
class _File:
    name: str

    def identify(self) -> str:
        if not Path(self.name).is_file():
            raise UserError(f"there is no vector file {self.name}; {_ALTERNATIVE}")
        if suffix(self.name) == ".zip":
            raise UserError(f"{self.name} is an archive; unzip it and name one of its files")
        return files_digest([Path(self.name)])

    def entries(self) -> Iterator[Entry]:
        read = read_binary_vectors if suffix(self.name) == ".bin" else read_text_vectors
        with open_bytes(self.name) as file:
            yield from read(file, self.name)
