"""Examples, and the one reader of users' files."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from depcnn_jax.data.columns import Row
from depcnn_jax.data.csv_tables import read_csv
from depcnn_jax.data.json_tables import read_json_array, read_json_lines
from depcnn_jax.errors import UserError, check_choice, located
from depcnn_jax.text.brackets import read_brackets
from depcnn_jax.text.conllu_format import read_conllu
from depcnn_jax.text.lines import decode_lines, open_bytes, suffix
from depcnn_jax.text.normalize import normalize
from depcnn_jax.text.tree import Text, as_string

log = logging.getLogger(__name__)

FORMATS = {
    "csv": (".csv", ".tsv"),
    "raw_tsv": (),
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "conllu": (".conllu",),
    "trees": (".trees", ".ptb", ".mrg"),
    "lines": (".txt", ""),
}
_TABLES: dict[str, Callable[..., Iterator[Row]]] = {
    "csv": read_csv,
    "raw_tsv": functools.partial(read_csv, raw_tsv=True),
    "jsonl": read_json_lines,
    "json": read_json_array,
}


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """A text, its label ("" for none), and where it came from, for messages."""

    text: Text
    label: str
    source: str
    place: str

    @property
    def where(self) -> str:
        return f"{self.source}, {self.place}"


@dataclasses.dataclass(frozen=True)
class Layout:
    """How to read a file. An empty `format` goes by the file's extension."""

    text_column: str = "text"
    label_column: str = "label"
    encoding: str = "utf-8"
    format: str = ""

    def format_of(self, path: str) -> str:
        if self.format:
            check_choice("format", self.format, FORMATS)
            return self.format
        for name, suffixes in FORMATS.items():
            if suffix(path) in suffixes:
                return name
        raise UserError(
            f"{path}: cannot read {suffix(path)} files; save it as CSV, or if it is one of "
            f"{', '.join(FORMATS)}, say so with --config.data.format (--format with a model)"
        )


def read_examples(path: str, layout: Layout, *, need_labels: bool) -> Iterator[Example]:
    """Streams an example for each record of a file. `-` is standard input."""
    name = "standard input" if path == "-" else path
    with open_bytes(path) as file:
        form = layout.format_of(path)
        if need_labels and form == "lines":
            raise UserError(
                f"{name}: plain lines have no labels; use a .csv, .jsonl, .conllu or .trees file, "
                "or name its format with --config.data.format (--format with a model)"
            )
        remedy = "name its encoding, as in --config.data.encoding=cp1252 (--encoding with a model)"
        lines = decode_lines(file, name, layout.encoding, remedy)
        unit = "record" if form == "json" else "line"
        for number, text, label in _records(lines, name, form, layout, need_labels):
            yield Example(text, normalize(label), name, f"{unit} {number}")


def _records(
    lines: Iterator[str], name: str, form: str, layout: Layout, need_labels: bool
) -> Iterator[tuple[int, Text, str]]:
    if form in _TABLES:
        columns = [layout.text_column, layout.label_column]
        required = 2 if need_labels else 1
        rows = _TABLES[form](lines, name, columns[:required], columns[required:])
        yield from ((number, text, label) for number, (text, label) in rows)
    elif form == "conllu":
        for number, comments, text in read_conllu(lines, name):
            comments = {key.casefold(): value for key, value in comments.items()}
            yield number, text, comments.get(layout.label_column.casefold(), "")
    elif form == "trees":
        for number, string in _bracketed(lines):
            with located(f"{name}, line {number}"):
                tree = read_brackets(string)
            yield number, tree, tree.tags[tree.parents.index(-1)]
    else:
        yield from ((number, line.rstrip("\r\n"), "") for number, line in enumerate(lines, 1))


def _bracketed(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Joins the lines of each tree. One goes on while it is open and its next line is indented."""
    start, depth = 0, 0
    parts: list[str] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if parts and (depth <= 0 or line.startswith("(")):
            yield start, "".join(parts)
            parts, depth = [], 0
        start = start if parts else number
        parts.append(line)
        depth += line.count("(") - line.count(")")
    if parts:
        yield start, "".join(parts)


def complete(examples: Iterable[Example], name: str) -> Iterator[Example]:
    """Yields the examples that have a text and a label, and reports the others at the end."""
    kept, skipped = 0, 0
    first_places = []
    for example in examples:
        if example.label and normalize(as_string(example.text)):
            kept += 1
            yield example
        elif (skipped := skipped + 1) <= 5:
            first_places.append(example.place)
    if not kept:
        raise UserError(f"{name} has no row with both a text and a label; add some")
    if skipped:
        places = ", ".join(first_places) + (", ..." if skipped > 5 else "")
        log.warning("%s: skipped %d rows with no text or no label (%s)", name, skipped, places)


def class_names(examples: Sequence[Example]) -> list[str]:
    """Returns the sorted labels. Those that differ only in case go by their commonest spelling."""
    spellings = collections.defaultdict(list)
    for label, _ in collections.Counter(example.label for example in examples).most_common():
        spellings[label.casefold()].append(label)
    for first, *others in spellings.values():
        if others:
            log.warning("Reading the label %s as %r", " and ".join(map(repr, others)), first)
    if len(spellings) < 2:
        raise UserError(
            f"{examples[0].source} has only the class {examples[0].label!r}; add rows of another"
        )
    return sorted(variants[0] for variants in spellings.values())


def class_ids(labels: Iterable[str], classes: Sequence[str]) -> list[int]:
    """Numbers labels by `classes`, whatever their case, with -1 for any other."""
    ids = {name.casefold(): number for number, name in enumerate(classes)}
    return [ids.get(label.casefold(), -1) for label in labels]
