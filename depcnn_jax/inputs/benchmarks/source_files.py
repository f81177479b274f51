"""A public data set's original files: the user's own copies, or else a download."""

import dataclasses
import gzip
import io
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from depcnn_jax.support.downloads import Download, data_dir
from depcnn_jax.support.errors import brief
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text


@dataclasses.dataclass(frozen=True)
class File:
    """One original file.

    Attributes:
        name: Its name. A local copy may also be gzipped.
        lines: Its number of lines, where that is known.
        download: Where to get it, unless users must fetch it by hand.
        inside: The folder that holds it, if the download is an archive.
    """

    name: str
    lines: int | None
    download: Download | None = None
    inside: str | None = None


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """A public data set.

    Attributes:
        classes: The labels to keep, or none if the label is a number.
        read: Takes a file's name and lines, and yields each example's texts and then its label.
        decode: Turns such a text into what the parser is given.
        features: What the texts are called in TFDS.
        class_names: What the classes mean, where the labels are only numbers.
    """

    description: str
    folder: str
    encoding: str
    classes: tuple[str, ...]
    splits: dict[str, tuple[File, ...]]
    read: Callable[[str, list[str]], Iterable[Sequence[str]]]
    decode: Callable[[str], Text]
    features: tuple[str, ...] = ("text",)
    class_names: tuple[str, ...] = ()

    def local(self, file: File) -> Path | None:
        """Returns the user's own copy of a file, if `DEPCNN_DATA_DIR` has one."""
        folder = data_dir(self.folder)
        plain = file.name.removesuffix(".gz")
        copies = [folder / plain, folder / f"{plain}.gz"] if folder else []
        return next(filter(Path.is_file, copies), None)

    def rows(self, split: str) -> Iterator[Sequence[str]]:
        """Yields the texts and label of each example, in the files' order."""
        for file in self.splits[split]:
            rows = self.read(file.name, self._lines(file))
            yield from (row for row in rows if not self.classes or row[-1] in self.classes)

    def _lines(self, file: File) -> list[str]:
        remedy = f"put {file.name} in $DEPCNN_DATA_DIR/{self.folder}"
        if path := self.local(file):
            name = path.name
            content = path.read_bytes()
        elif file.download:
            name = file.name
            path = file.download.fetch(remedy)
            content = _member(path, f"{file.inside}/{name}") if file.inside else path.read_bytes()
        else:
            raise UserError(f"{self.description} It must be fetched by hand; {remedy}")
        remedy = f"delete it and download it again, or {remedy}"
        try:
            content = gzip.decompress(content) if name.endswith(".gz") else content
        except (OSError, EOFError, zlib.error) as error:
            raise UserError(f"{path} is damaged ({brief(error)}); {remedy}") from None
        lines = list(io.TextIOWrapper(io.BytesIO(content), self.encoding, "replace"))
        if file.lines not in (None, len(lines)):
            raise UserError(
                f"{path} has {len(lines):,} lines of {file.name}, and the original has "
                f"{file.lines:,}; {remedy}"
            )
        return lines


def no_such_split(name: str, split: str) -> UserError:
    return UserError(f"tfds:{name} has no {split} split; leave that key empty to hold one out")


def _member(path: Path, name: str) -> bytes:
    try:
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                return archive.read(name)
        with tarfile.open(path) as tar:
            return (tar.extractfile(name) or io.BytesIO()).read()
    except KeyError:
        raise UserError(f"{path} lacks {name}; put that file in $DEPCNN_DATA_DIR") from None
