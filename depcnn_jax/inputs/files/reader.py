"""The one reader of users' files."""

import codecs
import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from depcnn_jax.inputs.example import Example, plain
from depcnn_jax.inputs.files.columns import (
    NULL,
    Fields,
    MissingColumn,
    Nested,
    Number,
    Row,
    column_key,
    is_null,
)
from depcnn_jax.inputs.files.csv_tables import read_csv
from depcnn_jax.inputs.files.json_tables import read_json_array, read_jsonl
from depcnn_jax.inputs.files.label_columns import (
    NO_LABELS,
    as_switch,
    with_label_sets,
    with_labels_by_position,
)
from depcnn_jax.inputs.files.label_numbers import (
    DECIMAL_MARKS,
    as_fraction,
    with_decimal_mark,
    with_evident_marks,
)
from depcnn_jax.inputs.files.marked_rows import (
    is_badly_marked,
    marked_text,
    warn_of_span_column,
    with_checked_marks,
    without_bad_marks,
)
from depcnn_jax.inputs.files.parquet import read_parquet
from depcnn_jax.inputs.files.sentences import (
    FOR_SETS,
    SENTENCE_FORMATS,
    in_groups,
    read_conllu_sentences,
    read_lines,
    read_tree_sentences,
)
from depcnn_jax.inputs.files.workbooks import read_workbook
from depcnn_jax.inputs.text.lines import decode_lines, open_bytes, suffix
from depcnn_jax.inputs.text.marks import as_tagged
from depcnn_jax.inputs.text.normalize import normalize
from depcnn_jax.trees.errors import UserError, check_choice

log = logging.getLogger(__name__)

FORMATS = {
    "csv": (".csv", ".tsv"),
    "raw_tsv": (),
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "xlsx": (".xlsx", ".xlsm"),
    "parquet": (".parquet", ".pq"),
    "conllu": (".conllu",),
    "trees": (".trees", ".ptb", ".mrg"),
    "lines": (".txt", "", ".train", ".valid", ".test"),
}
_TEXT_TABLES: dict[str, Callable[..., Iterator[Row]]] = {
    "csv": read_csv,
    "raw_tsv": functools.partial(read_csv, raw_tsv=True),
    "jsonl": read_jsonl,
    "json": read_json_array,
}
_IDS = ("id", "sent_id")

_Record = tuple[Example, Sequence[str], Sequence[str]]  # With all its columns, and their cells.


@dataclasses.dataclass(frozen=True)
class Layout:
    """What to read from a file, and how.

    Attributes:
        roles: What each text of a record is called.
        renamed: The column of each role, and of `label`, that is not named after it.
        encoding: The file's encoding.
        format: One of `FORMATS`, or "" to go by the file's extension.
        sheet: The sheet of a workbook, or "" for the one that has the columns.
        label_sets: Whether a record may have any number of labels. Several come as a JSON list.
        label_numbers: Whether labels are numbers. They come with no mark for thousands.
        has_spans: Whether texts mark spans. Those that columns give come as tags too.
        decimal_mark: That of those numbers, or "" to go by the file.
        train_only_column: The column that marks the rows which are never held out, if any.
        group_column: The column whose rows of one value stay in one part of a split, if any.
        is_for_training: Whether the first of those is read. Other files may lack the second.
        needs_group: Whether this one may not, as the column was named for it.
        id_column: The column of ids, or "" for any that is called `id` or `sent_id`.
        kept_columns: Those that examples keep as their `fields`.
        needs_extras: Whether a file that lacks one of those columns is refused.
        keep_fields: Whether they keep their whole record instead.
        prefix: How the flags that set these start, for messages.
        hint: Something to add to the error for a file that holds other records.
    """

    roles: tuple[str, ...] = ("text",)
    renamed: Mapping[str, str] = dataclasses.field(default_factory=dict)
    encoding: str = "utf-8"
    format: str = ""
    sheet: str = ""
    label_sets: bool = False
    label_numbers: bool = False
    has_spans: bool = False
    decimal_mark: str = ""
    train_only_column: str = ""
    group_column: str = ""
    is_for_training: bool = False
    needs_group: bool = False
    id_column: str = ""
    kept_columns: tuple[str, ...] = ()
    needs_extras: bool = True
    keep_fields: bool = False
    prefix: str = "--config.data."
    hint: str = ""

    @classmethod
    def of(cls, roles: tuple[str, ...], options: Mapping[str, Any], **others: Any) -> "Layout":
        """Takes `ROLE_column`, and the attributes that users set, from config keys or flags."""
        renamed = {role: options.get(f"{role}_column", role) for role in roles}
        if "label_column" in options:
            renamed["label"] = options["label_column"]
        if len(set(map(column_key, renamed.values()))) < len(renamed):
            keys = ", ".join(f"{role}_column" for role in renamed)
            raise UserError(f"two of {keys} name the same column; give each its own")
        names = ("encoding", "format", "sheet", "decimal_mark")
        columns = ("id_column", "train_only_column", "group_column")
        reading = {key: options[key] for key in (*names, *columns) if key in options}
        layout = cls(roles, renamed, **reading, **others)
        if layout.decimal_mark:
            flag = f"{layout.prefix}decimal_mark"
            if not layout.label_numbers:
                raise UserError(f"{flag} is only for labels that are numbers; leave it out")
            if layout.decimal_mark not in DECIMAL_MARKS:
                raise UserError(f"{flag} is {layout.decimal_mark!r}; make it '.' or ','")
        return layout

    @property
    def columns(self) -> dict[str, str]:
        """The column of each role, and last that of the label."""
        return {role: self.renamed.get(role, role) for role in (*self.roles, "label")}

    def format_of(self, path: str) -> str:
        if self.format:
            check_choice("format", self.format, FORMATS)
            return self.format
        for name, suffixes in FORMATS.items():
            if suffix(path) in suffixes:
                return name
        raise UserError(
            f"{path}: cannot read {suffix(path)} files; save it as .xlsx or CSV, or if it is "
            f"one of {', '.join(FORMATS)}, say so with {self.prefix}format"
        )


def is_complete(example: Example) -> bool:
    return bool(example.label) and all(map(plain, example.texts)) and not is_badly_marked(example)


def complete(examples: Iterable[Example], name: str) -> Iterator[Example]:
    """Yields the examples with a text, a label and no bad marks, and then reports the others."""
    kept, skipped = 0, 0
    first_places = []
    for example in without_bad_marks(examples, name):
        if is_complete(example):
            kept += 1
            yield example
        else:
            skipped += 1
            if skipped <= 5:
                first_places.append(example.place)
    if not kept:
        raise UserError(f"{name} has no row with both a text and a label; add some")
    if skipped:
        places = ", ".join(first_places) + (", ..." if skipped > 5 else "")
        log.warning("%s: skipped %d rows with no text or no label (%s)", name, skipped, places)


def read_examples(path: str, layout: Layout, *, need_labels: bool) -> Iterator[Example]:
    """Streams an example for each record of a file. `-` is standard input."""
    with open_bytes(path) as file:
        name = "standard input" if path == "-" else path
        form = layout.format_of(path)
        read = _sentence_examples if form in SENTENCE_FORMATS else _table_examples
        records = read(file, name, form, layout, need_labels)
        if layout.train_only_column and layout.is_for_training:
            records = _with_column(records, name, layout, "train_only_column", _with_train_only)
        if layout.group_column:
            records = _with_column(records, name, layout, "group_column", _with_group)
        examples = _with_ids(records, name, layout)
        if layout.has_spans and need_labels:
            examples = with_checked_marks(examples)
        mark_flag = f"{layout.prefix}decimal_mark"
        if layout.label_sets:
            examples = with_labels_by_position(examples, strict=need_labels)
        if layout.label_sets and need_labels:
            examples = _with_some_label(examples, name, layout)
        if layout.decimal_mark:
            examples = with_decimal_mark(examples, layout.decimal_mark, mark_flag)
        elif layout.label_numbers and need_labels:
            examples = with_evident_marks(examples, mark_flag)
        yield from examples


def _with_some_label(examples: Iterator[Example], name: str, layout: Layout) -> Iterator[Example]:
    """At the end, refuses a file whose every set is empty, since it is yet to be labelled."""
    has_rows = has_labels = False
    for example in examples:
        has_rows = True
        has_labels |= bool(example.observed_labels) or example.label not in ("", NO_LABELS)
        yield example
    if has_rows and not has_labels:
        raise UserError(
            f"{name} has no labels, as {layout.columns['label']!r} is empty in every row; fill it, "
            f"or name another column with {layout.prefix}label_column"
        )


def _with_column(
    records: Iterator[_Record],
    name: str,
    layout: Layout,
    key: str,
    with_cell: Callable[[Example, str, str], Example],
) -> Iterator[_Record]:
    """Reads the column that a key names, and at the end refuses one that no record had."""
    column, has_column, header = getattr(layout, key), False, None
    for example, header, cells in records:
        places = _places(tuple(header), (column,))
        has_column |= bool(places)
        cell = next((cells[n].strip() for _, n in places if n < len(cells)), "")
        yield with_cell(example, column, cell), header, cells
    if (layout.is_for_training or layout.needs_group) and header is not None and not has_column:
        remedy = f"add it, or name another with {layout.prefix}{key}"
        raise MissingColumn(name, [column], header).with_remedy(remedy)


def _with_train_only(example: Example, column: str, cell: str) -> Example:
    is_marked = as_switch(cell or "no")
    if is_marked is None:
        raise UserError(
            f"{example.where}: the column {column!r} has {cell[:40]!r}; write 1, true, yes or "
            "x to keep the row in training, and otherwise 0, false, no or nothing"
        )
    return dataclasses.replace(example, train_only=is_marked)


def _with_group(example: Example, column: str, cell: str) -> Example:
    return dataclasses.replace(example, group=normalize(cell).casefold())


def _with_ids(records: Iterator[_Record], name: str, layout: Layout) -> Iterator[Example]:
    """Gives examples their ids and kept columns, and at the end refuses a name that none had."""
    names = (layout.id_column,) if layout.id_column else _IDS
    wanted = (*names, *layout.kept_columns)
    header = None
    lacking = {layout.id_column, *layout.kept_columns} - {""}
    for example, header, cells in records:
        extras = {
            column: cells[n] for column, n in _places(tuple(header), wanted) if n < len(cells)
        }
        lacking -= {column for column, _ in _places(tuple(header), wanted)}
        if extras or layout.kept_columns:
            kept = [(column, extras.get(column, "").strip()) for column in layout.kept_columns]
            example_id = next((extras[column] for column in names if column in extras), "")
            example = dataclasses.replace(
                example, id=example_id.strip(), fields=example.fields or kept
            )
        yield example
    if lacking and layout.needs_extras and header is not None:
        raise MissingColumn(name, sorted(lacking), header)


@functools.lru_cache(maxsize=64)
def _places(header: tuple[str, ...], wanted: tuple[str, ...]) -> list[tuple[str, int]]:
    keys = list(map(column_key, header))
    return [(column, keys.index(key)) for column in wanted if (key := column_key(column)) in keys]


def _table_examples(
    file: IO[bytes], name: str, form: str, layout: Layout, need_labels: bool
) -> Iterator[_Record]:
    columns = list(layout.columns.values())
    is_named = layout.columns["label"] != "label"
    may_be_spread = need_labels and layout.label_sets and not is_named  # Over columns of 0 and 1.
    needs_label_column = is_named or (need_labels and not may_be_spread)
    required = len(columns) if needs_label_column else len(layout.roles)
    wanted = (name, columns[:required], columns[required:])
    encoding = _output_encoding(file, layout.encoding) if form in ("csv", "raw_tsv") else "utf-8"
    lines = _lines(file, name, layout)
    if form in _TEXT_TABLES:
        rows = _TEXT_TABLES[form](lines, *wanted)
    elif not file.seekable():
        raise UserError(f"{name}: {form} cannot be read from a pipe; name the file")
    elif form == "xlsx":
        rows = read_workbook(file, *wanted, layout.sheet, f"{layout.prefix}sheet")
    else:
        rows = read_parquet(file, *wanted)

    unit = {"json": "record", "xlsx": "row", "parquet": "row"}.get(form, "line")
    if may_be_spread:
        others = [*columns, layout.train_only_column, layout.group_column]
        rows = with_label_sets(rows, name, unit, columns[-1], others)
    is_first = True
    try:
        for row in rows:
            number, (*texts, label), header, cells, observed, _ = row
            if any(isinstance(text, Nested) for text in texts):
                raise UserError(
                    f"{name}, {unit} {number}: the text is a list or an object; make it a string"
                )
            if isinstance(label, Nested) and not layout.label_sets:
                raise UserError(
                    f"{name}, {unit} {number}: the label is a list or an object; {FOR_SETS}"
                )
            if is_first and layout.is_for_training and not layout.has_spans and len(texts) == 1:
                warn_of_span_column(row, name)
            is_first = False
            if layout.has_spans:
                texts = [marked_text(row, name, columns[0], form in ("csv", "raw_tsv", "xlsx"))]
            is_unknown = layout.label_sets and label is NULL and observed is None
            if is_unknown and (need_labels or _places(tuple(header), (columns[-1],))):
                row = row.with_unknown(columns[-1:])
            fields = _fields(row, encoding) if layout.keep_fields else ()
            label, place = _label(label, layout, need_labels), f"{unit} {number}"
            yield (
                Example(tuple(texts), label, name, place, fields, observed_labels=observed),
                header,
                cells,
            )
    except MissingColumn as error:
        role = next(role for role, column in layout.columns.items() if column in error.lacking)
        remedy = f"rename them, or name yours as in {layout.prefix}{role}_column=NAME"
        raise error.with_remedy(remedy + layout.hint) from None


def _label(cell: str, layout: Layout, need_labels: bool) -> str:
    """Returns a cell as an example's label, which is "" if the row has none."""
    if layout.label_numbers and isinstance(cell, Number):
        return as_fraction(cell).replace(".", layout.decimal_mark or ".")
    if layout.label_sets and is_null(cell):
        return ""
    label = normalize(cell)
    return label or (NO_LABELS if layout.label_sets and need_labels else "")


def _output_encoding(file: Any, encoding: str) -> str:
    """A byte-order mark is kept, since Excel needs it to open a file as UTF-8."""
    return "utf-8-sig" if file.peek(3).startswith(codecs.BOM_UTF8) else encoding


def _fields(row: Row, encoding: str) -> Fields:
    """Cells beyond the header have no name, and empty ones at the end are no cells."""
    fields = Fields(itertools.zip_longest(row.header, row.cells, fillvalue=""))
    fields.dialect = row.dialect._replace(encoding=encoding)
    while len(fields) > len(row.header) and not fields[-1][1].strip():
        fields.pop()
    return fields


def _sentence_examples(
    file: IO[bytes], name: str, form: str, layout: Layout, need_labels: bool
) -> Iterator[_Record]:
    remedy = (
        "use a .csv, .xlsx, .jsonl, .conllu or .trees file, or name its format with "
        f"{layout.prefix}format{layout.hint}"
    )
    if form == "lines" and len(layout.roles) > 1:
        raise UserError(f"{name}: plain lines have no columns; {remedy}")
    lines = _lines(file, name, layout)
    if form == "conllu":
        sentences = read_conllu_sentences(lines, name, layout.columns["label"])
    elif form == "trees":
        sentences = read_tree_sentences(lines, name)
    else:
        sentences = read_lines(lines, name, layout.label_sets, need_labels)
    labelled = False
    for number, texts, label, comments in in_groups(sentences, name, layout.roles, layout.hint):
        fields = list(zip(layout.roles, map(as_tagged, texts), strict=True))
        if label:
            fields.append(("label", label))
            labelled = True
        kept = fields if layout.keep_fields else ()
        example = Example(texts, _label(label, layout, need_labels), name, f"line {number}", kept)
        yield example, [*comments], [*comments.values()]
    if form == "lines" and need_labels and not labelled:
        raise UserError(f"{name} has no labels; start each line with __label__NAME, or {remedy}")


def _lines(file: IO[bytes], name: str, layout: Layout) -> Iterator[str]:
    flag = f"{layout.prefix}encoding"
    remedy = (
        f'name its encoding: {flag}=utf-16 if it was saved as "Unicode Text" or by PowerShell, '
        f'or {flag}=cp1252 if as Excel\'s plain "CSV" in a Western European language'
    )
    return decode_lines(file, name, layout.encoding, remedy)
