"""Where a table of word vectors comes from: GloVe, a spaCy model, or the user's file."""

import collections
import dataclasses
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from depcnn_jax.inputs.embedders.vector_files import Entry, read_binary_vectors, read_text_vectors
from depcnn_jax.inputs.parsers.spacy_parser import spacy_folder
from depcnn_jax.inputs.text.lines import open_bytes, suffix
from depcnn_jax.support import notices
from depcnn_jax.support.downloads import Download, data_dir
from depcnn_jax.support.errors import unreadable
from depcnn_jax.support.storage import files_digest, read_json
from depcnn_jax.trees.errors import UserError, check_choice

GLOVE = (
    Download(
        "https://nlp.stanford.edu/data/glove.6B.zip",
        "617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb",
    )
    .also_at("https://downloads.cs.stanford.edu/nlp/data/glove.6B.zip")
    .also_at(
        "https://huggingface.co/stanfordnlp/glove/resolve/"
        "1db2080b2d94def6e5b0386a523102f9d8849e9d/glove.6B.zip",
        "6471382cdd837544bf3ac72497a38715e845897d265b2b424b4761832009c837",
    )
)
_GLOVE_NAMES = [f"glove:6B.{dim}d" for dim in (50, 100, 200, 300)]
ALTERNATIVE = (
    "set vectors to glove:6B.300d, spacy:en_core_web_lg or a GloVe, word2vec or fastText file, "
    "or model.embedding to rand for none"
)


class VectorSource(Protocol):
    @property
    def name(self) -> str: ...

    def identify(self) -> str:
        """Returns a hash of the content, or fails at once if the source is missing."""

    def entries(self) -> Iterator[Entry]: ...

    def notice(self) -> str:
        """Returns its source and licence."""


def get_source(name: str) -> VectorSource:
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

    def notice(self) -> str:
        return notices.glove_notice(self.name)

    def entries(self) -> Iterator[Entry]:
        member = f"{self.name.replace(':', '.')}.txt"
        folder = data_dir("glove")
        path = folder / GLOVE.name if folder else None
        if path is None or not path.is_file():
            path = GLOVE.fetch(
                f"put {GLOVE.name} in $DEPCNN_DATA_DIR/glove; spacy:en_core_web_lg serves too"
            )
        with (
            unreadable(str(path), "delete it and download it again"),
            zipfile.ZipFile(path) as archive,
            archive.open(member) as file,
        ):
            yield from read_text_vectors(file, member)


@dataclasses.dataclass(frozen=True)
class _Spacy:
    name: str

    def _vocab_folder(self) -> Path:
        folder = spacy_folder(self.name.removeprefix("spacy:"), ALTERNATIVE)
        if read_json(folder / "meta.json")["vectors"]["keys"] <= 0:
            raise UserError(f"{self.name} has no table of word vectors; {ALTERNATIVE}")
        return folder / "vocab"

    def identify(self) -> str:
        folder = self._vocab_folder()
        return files_digest([folder / "vectors", folder / "key2row"])

    def notice(self) -> str:
        return notices.spacy_notice(self._vocab_folder().parent)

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
class _File:
    name: str

    def identify(self) -> str:
        if not Path(self.name).is_file():
            raise UserError(f"there is no vector file {self.name}; {ALTERNATIVE}")
        if suffix(self.name) == ".zip":
            raise UserError(f"{self.name} is an archive; unzip it and name one of its files")
        return files_digest([Path(self.name)])

    def notice(self) -> str:
        return notices.vector_file_notice(self.name)

    def entries(self) -> Iterator[Entry]:
        read = read_binary_vectors if suffix(self.name) == ".bin" else read_text_vectors
        with open_bytes(self.name) as file:
            yield from read(file, self.name)
