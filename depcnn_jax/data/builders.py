"""The benchmarks as TFDS builders. Importing this module needs TFDS, but not TensorFlow."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import tensorflow_datasets as tfds

from depcnn_jax.data.benchmark_files import BENCHMARKS, Benchmark
from depcnn_jax.errors import UserError, brief
from depcnn_jax.storage import cache_dir, files_digest


class DepcnnBenchmarks(tfds.core.GeneratorBasedBuilder):
    """A builder config for each benchmark, with the features `text` and `label`.

    A text is words separated by spaces, or for SST a bracketed tree.
    """

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = tuple(
        tfds.core.BuilderConfig(name=name, description=benchmark.description)
        for name, benchmark in BENCHMARKS.items()
    )

    @property
    def _benchmark(self) -> Benchmark:
        return BENCHMARKS[self.builder_config.name]

    def _info(self) -> tfds.core.DatasetInfo:
        label = tfds.features.ClassLabel(names=self._benchmark.classes)
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict({"text": tfds.features.Text(), "label": label}),
            supervised_keys=("text", "label"),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        # TFDS's own downloader reaches for TensorFlow, so `Benchmark` fetches the files. Reading
        # them here also keeps its errors from being wrapped in TFDS's.
        rows = {split: list(self._benchmark.rows(split)) for split in self._benchmark.splits}
        return {split: self._generate_examples(examples) for split, examples in rows.items()}

    def _generate_examples(self, rows: list[tuple[str, str]]) -> Iterator[tuple[int, dict]]:
        for number, (text, label) in enumerate(rows):
            yield number, {"text": text, "label": label}


def read_split(name: str, split: str, text_column: str, label_column: str) -> list[tuple[str, str]]:
    """Returns the texts and labels of a benchmark of ours, or of a data set in TFDS's catalogue."""
    try:
        builder = _builder(name)
        tfds.display_progress_bar(sys.stderr.isatty())
        with contextlib.redirect_stdout(sys.stderr):  # TFDS prints its progress.
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
    except UserError:
        raise
    except Exception as error:  # A catalogue builder can fail in any way.
        raise UserError(
            f"cannot build tfds:{name} ({brief(error)}); choose from {', '.join(BENCHMARKS)}, "
            "or a TFDS data set that needs no TensorFlow"
        ) from None

    info = builder.info
    if split not in info.splits:
        raise UserError(f"tfds:{name} has no {split} split; leave that key empty to hold one out")
    if not {text_column, label_column} <= set(info.features):
        raise UserError(
            f"tfds:{name} has the features {', '.join(info.features)}; "
            "name two of them with data.text_column and data.label_column"
        )
    # -1 is how TFDS hides a test label.
    names = dict(enumerate(getattr(info.features[label_column], "names", ()))) | {-1: ""}
    return [
        (_string(row[text_column]), _string(names.get(row[label_column], row[label_column])))
        for row in builder.as_data_source(split)
    ]


def _builder(name: str) -> Any:
    if benchmark := BENCHMARKS.get(name):
        # Keyed by the user's own copies, so that changed files are never served stale.
        local = (benchmark.local(file) for files in benchmark.splits.values() for file in files)
        folder = cache_dir("tfds", files_digest(filter(None, local)))
        return DepcnnBenchmarks(config=name, data_dir=folder, file_format="array_record")
    # TFDS would search the network for a name that it does not know.
    if name.partition("/")[0].partition(":")[0] not in tfds.list_builders(
        with_community_datasets=False
    ):
        raise LookupError("there is no such data set")
    return tfds.builder(name, data_dir=cache_dir("tfds", "catalogue"), file_format="array_record")


def _string(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
