"""The benchmarks' original files: where they come from, and how their lines are read."""

import dataclasses
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from depcnn_jax.downloads import Download, data_dir
from depcnn_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class File:
    """One original file, with its number of lines and the folder that its archive keeps it in."""

    name: str
    lines: int
    download: Download
    inside: str | None = None


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """A public data set. `read` takes a file's name and a line, and gives a text and its label."""

    description: str
    folder: str
    encoding: str
    classes: tuple[str, ...]
    splits: dict[str, tuple[File, ...]]
    read: Callable[[str, str], tuple[str, str]]
    bracketed: bool = False

    def local(self, file: File) -> Path | None:
        """Returns the user's own copy of a file, if `DEPCNN_DATA_DIR` has one."""
        folder = data_dir(self.folder)
        return folder / file.name if folder and (folder / file.name).is_file() else None

    def rows(self, split: str) -> Iterator[tuple[str, str]]:
        """Yields the text and label of each example, in the files' order."""
        for file in self.splits[split]:
            for line in self._lines(file):
                if line.strip():
                    text, label = self.read(file.name, line.strip(" \n"))
                    if label in self.classes:
                        yield text, label

    def _lines(self, file: File) -> list[str]:
        remedy = f"put {file.name} in $DEPCNN_DATA_DIR/{self.folder}"
        if path := self.local(file):
            content = path.read_bytes()
        elif file.inside is None:
            content = (path := file.download.fetch(remedy)).read_bytes()
        else:
            with zipfile.ZipFile(path := file.download.fetch(remedy)) as archive:
                member = f"{file.inside}/{file.name}"
                content = archive.read(member) if member in archive.namelist() else b""
        lines = list(io.TextIOWrapper(io.BytesIO(content), self.encoding, "replace"))
        if len(lines) != file.lines:
            raise UserError(
                f"{path} has {len(lines):,} lines of {file.name}, and the original has "
                f"{file.lines:,}; delete it and download it again, or {remedy}"
            )
        return lines


_SST = Download(
    "https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip",
    "5c613a4f673fc74097d523a2c83f38e0cc462984d847b82c7aaf36b01cbbbfcc",
)
_TREC_TRAIN = Download(
    "https://cogcomp.seas.upenn.edu/Data/QA/QC/train_5500.label",
    "9e4c8bdcaffb96ed61041bd64b564183d52793a8e91d84fc3a8646885f466ec3",
)
_TREC_TEST = Download(
    "https://cogcomp.seas.upenn.edu/Data/QA/QC/TREC_10.label",
    "033f22c028c2bbba9ca682f68ffe204dc1aa6e1cf35dd6207f2d4ca67f0d0e8e",
)
_SENTEVAL = Download(
    "https://dl.fbaipublicfiles.com/senteval/senteval_data/datasmall_NB_ACL12.zip", None
)
_SST_SPLITS: dict[str, tuple[File, ...]] = {
    "train": (File("train.txt", 8544, _SST, "trees"),),
    "validation": (File("dev.txt", 1101, _SST, "trees"),),
    "test": (File("test.txt", 2210, _SST, "trees"),),
}
_POLARITY = ("negative", "positive")
_SST_POLARITY = ("negative", "negative", "neutral", "positive", "positive")


def _sst5(_: str, line: str) -> tuple[str, str]:
    return line, line[1]


def _sst2(_: str, line: str) -> tuple[str, str]:
    renamed = re.sub(r"(?<=\()[0-4]", lambda label: _SST_POLARITY[int(label[0])], line)
    return renamed, _SST_POLARITY[int(line[1])]


def _trec(_: str, line: str) -> tuple[str, str]:
    label, _, question = line.partition(" ")
    return question, label.partition(":")[0]


def _polarity(
    description: str, folder: str, inside: str, stem: str, negative: int, positive: int
) -> Benchmark:
    files = (
        File(f"{stem}.neg", negative, _SENTEVAL, inside),
        File(f"{stem}.pos", positive, _SENTEVAL, inside),
    )
    return Benchmark(
        description,
        folder,
        "cp1252",
        _POLARITY,
        {"train": files},
        lambda name, line: (line, _POLARITY[name.endswith(".pos")]),
    )


BENCHMARKS = {
    "sst5": Benchmark(
        "The Stanford Sentiment Treebank (Socher et al. 2013), from 0, very negative, to 4.",
        "sst",
        "utf-8",
        tuple("01234"),
        _SST_SPLITS,
        _sst5,
        bracketed=True,
    ),
    "sst2": Benchmark(
        "The Stanford Sentiment Treebank (Socher et al. 2013) without its neutral sentences.",
        "sst",
        "utf-8",
        _POLARITY,
        _SST_SPLITS,
        _sst2,
        bracketed=True,
    ),
    "trec": Benchmark(
        "Questions of six types (Li and Roth 2002).",
        "trec",
        "latin-1",
        ("ABBR", "DESC", "ENTY", "HUM", "LOC", "NUM"),
        {
            "train": (File("train_5500.label", 5452, _TREC_TRAIN),),
            "test": (File("TREC_10.label", 500, _TREC_TEST),),
        },
        _trec,
    ),
    "mr": _polarity(
        "Movie reviews (Pang and Lee 2005).", "mr", "data/rt10662", "rt-polarity", 5331, 5331
    ),
    "cr": _polarity(
        "Customer reviews (Hu and Liu 2004).", "cr", "data/customerr", "custrev", 1368, 2407
    ),
    "mpqa": _polarity(
        "Opinion phrases (Wiebe et al. 2005).", "mpqa", "data/mpqa", "mpqa", 7294, 3312
    ),
}
