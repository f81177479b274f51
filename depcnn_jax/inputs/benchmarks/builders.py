"""The benchmarks as TFDS builders. Importing this module needs TFDS, but not TensorFlow."""

import contextlib
import io
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.proto import tf_example_pb2

from depcnn_jax.inputs.benchmarks.catalog import BENCHMARKS
from depcnn_jax.inputs.benchmarks.source_files import Benchmark, no_such_split
from depcnn_jax.support.errors import brief
from depcnn_jax.support.storage import cache_dir, files_digest
from depcnn_jax.trees.errors import UserError


class DepcnnBenchmarks(tfds.core.GeneratorBasedBuilder):
    """A builder config for each benchmark, with a feature for each text, and `label`.

    A text is a string as in the original files: for SST a bracketed tree, and for TREC-QA four
    lines of words, tags, relations and heads.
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
        classes = self._benchmark.classes  # A number stays as the file spells it.
        label = tfds.features.ClassLabel(names=classes) if classes else tfds.features.Text()
        texts = {name: tfds.features.Text() for name in self._benchmark.features}
        features = tfds.features.FeaturesDict({**texts, "label": label})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        # TFDS's own downloader reaches for TensorFlow, so `Benchmark` fetches the files. Reading
        # them here also keeps its errors from being wrapped in TFDS's.
        rows = {split: list(self._benchmark.rows(split)) for split in self._benchmark.splits}
        return {split: self._generate_examples(examples) for split, examples in rows.items()}

    def _generate_examples(self, rows: list[Sequence[str]]) -> Iterator[tuple[int, dict]]:
        for number, row in enumerate(rows):
            yield number, dict(zip((*self._benchmark.features, "label"), row, strict=True))


def read_split(name: str, split: str, columns: Sequence[str]) -> list[list[str]]:
    """Returns some features, the label last, of a benchmark of ours or one in TFDS's catalogue."""
    try:
        builder = _built(name)
    except UserError:
        raise
    except Exception as error:  # A catalogue builder can fail in any way.
        raise UserError(
            f"cannot build tfds:{name} ({brief(error)}); choose from {', '.join(BENCHMARKS)}, "
            "or a TFDS data set that needs no TensorFlow"
        ) from None

    info = builder.info
    if split not in info.splits:
        raise no_such_split(name, split)
    if not set(columns) <= set(info.features):
        raise UserError(
            f"tfds:{name} has the features {', '.join(info.features)}; "
            "name those to read with data.label_column, data.text_column and the like"
        )
    # -1 is how TFDS hides a test label.
    names = dict(enumerate(getattr(info.features[columns[-1]], "names", ()))) | {-1: ""}
    # TFDS's own decoding takes ten times as long.
    raw = tfds.decode.DeserializeMethod.RAW_BYTES
    rows = []
    for record in builder.as_data_source(split, deserialize_method=raw):
        features = tf_example_pb2.Example.FromString(record).features.feature
        *texts, label = (_value(features[column], name, column) for column in columns)
        rows.append(list(map(_string, [*texts, names.get(label, label)])))
    return rows


def _value(feature: Any, name: str, column: str) -> Any:
    values = getattr(feature, feature.WhichOneof("kind") or "bytes_list").value
    if len(values) != 1:
        raise UserError(f"{column!r} of tfds:{name} is not one text or label; name another feature")
    return values[0]


def _built(name: str) -> Any:
    builder = _builder(name)
    tfds.display_progress_bar(sys.stderr.isatty())
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # TFDS prints sizes and cache paths.
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
    except OSError:  # Of two jobs that build at once, the second fails to move its copy in.
        builder = _builder(name)
        if not builder.is_prepared():
            raise
    return builder


def _builder(name: str) -> Any:
    if benchmark := BENCHMARKS.get(name):
        # Keyed by the user's own copies, so that changed files are never served stale.
        local = (benchmark.local(file) for files in benchmark.splits.values() for file in files)
        folder = cache_dir("tfds", files_digest(filter(None, local)))
        return DepcnnBenchmarks(config=name, data_dir=folder, file_format="array_record")
    # TFDS would search the network for a name that it does not know.
    bare_name = name.partition("/")[0].partition(":")[0]  # Without its config and version.
    if bare_name not in tfds.list_builders(with_community_datasets=False):
        raise LookupError("there is no such data set")
    return tfds.builder(name, data_dir=cache_dir("tfds", "catalogue"), file_format="array_record")


def _string(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
