"""Tells the columns that a command added to a table from a user's columns of the same names.

A command replaces its own columns, so that its output can be its next input. A name proves nothing,
since users have a `row`, a `reason` or a `score` too. Columns are a command's own if they stand
side by side in its order, hold only what it writes there, and include two of its marks. Three
marks are proof wherever they stand.
"""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from depcnn_jax.inputs.files.columns import Column, is_null

PREFIX = "new_"  # For an added column whose name the user has.

_ANY = "(?s).*"
_NUMBER = r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+| ?%)?"  # However a spreadsheet has saved it.
_JSON = r"(?s)[\[{].*"


@dataclasses.dataclass(frozen=True)
class _Kind:
    """A column's name without any `PREFIX`, its place in the command's order, and its cells."""

    name: str
    place: int
    cells: re.Pattern


@dataclasses.dataclass(frozen=True)
class OwnColumns:
    """All the columns that a command may add, under any model and flags.

    Attributes:
        patterns: Of each column's name, and of its cells, in the order in which they are written.
        marks: Names of which a user's table is unlikely to have two together.
        common: Names that other tools write too. Among those alone, a blank column is no mark.
        proof: Where the marks' names are not enough, it tests their cells, given in that order.
    """

    patterns: Mapping[str, str]
    marks: Sequence[str]
    common: Collection[str] = ()
    proof: Callable[..., bool] | None = None

    def among(self, records: Iterable[Mapping[Column, str]]) -> dict[Column, bool]:
        """Returns every column of a table, as they first appear, and whether it is one of these."""
        kinds: dict[Column, _Kind | None] = {}
        filled: set[Any] = set()
        edited: set[Any] = set()  # These hold something that the command never writes.
        rows = []
        for record in records:
            row = {}
            for column, cell in record.items():
                if column not in kinds:
                    kinds[column] = self._kind(column[0].strip())
                if (kind := kinds[column]) and cell.strip() and not is_null(cell):
                    row[column] = cell
                    if not kind.cells.fullmatch(cell):
                        edited.add(column)
            filled.update(row)
            if self.proof:
                rows.append(row)

        runs = [{n: c for n, c in run.items() if c not in edited} for run in _runs(kinds)]
        for run in runs:
            cells = ([row.get(run[name]) for row in rows] for name in self.marks)
            if self.proof and not (run.keys() >= {*self.marks} and self.proof(*cells)):
                run.clear()
        own = self._own(kinds, runs, filled)
        return {column: column in own for column in kinds}

    def _kind(self, name: str) -> _Kind | None:
        for place, (names, cells) in enumerate(self.patterns.items()):
            if re.fullmatch(names, name):
                return _Kind(name, place, re.compile(cells))
        return self._kind(name.removeprefix(PREFIX)) if name.startswith(PREFIX) else None

    def _own(
        self,
        kinds: Mapping[Column, _Kind | None],
        runs: Sequence[dict[str, Column]],
        filled: set[Column],
    ) -> set[Column]:
        counts = collections.Counter(kind.name for kind in kinds.values() if kind)
        found = [run.keys() & self.marks for run in runs]
        is_telling = [
            sum(run[name] in filled or not run.keys() <= {*self.common} for name in marks) > 1
            for run, marks in zip(runs, found, strict=True)
        ]
        if not any(is_telling) and len(set().union(*found)) < 3:
            return set()
        own = set[Column]()
        for run, marks, tells in zip(runs, found, is_telling, strict=True):
            # A mark that the table has only once was moved here, or cut off by an inserted column.
            if tells or any(counts[name] == 1 for name in marks):
                own.update(run.values())
        return own


def _runs(kinds: Mapping[Column, _Kind | None]) -> Sequence[dict[str, Column]]:
    """Returns the stretches of columns that are in the command's order, each by its names."""
    runs: list[dict[str, Column]] = []
    last = None
    for column, kind in kinds.items():
        if kind:
            if not last or kind.place < last.place or kind.name in runs[-1]:
                runs.append({})
            runs[-1][kind.name] = column
        last = kind
    return runs


def _are_duplicates(groups: Sequence[str | None], sizes: Sequence[str | None]) -> bool:
    """Whether `dedupe` wrote these. It numbers a group by the place of its first row, from 0.

    Since then, rows may have been added or sorted, and some of a group's rows deleted.
    """
    pairs = list(zip(groups, sizes, strict=True))
    if any((group is None) != (size is None) for group, size in pairs):
        return False
    counts = collections.Counter((int(group), int(size)) for group, size in pairs if group and size)
    size_of = dict(sorted(counts))
    if len(size_of) < len(counts) or any(count > size for (_, size), count in counts.items()):
        return False
    if max(size_of, default=-1) < len(size_of):  # Anyone may count 0, 1, 2, so nothing may differ.
        is_whole = all(count == size for (_, size), count in counts.items())
        return is_whole and all(groups[group] == str(group) for group in size_of)
    # The rows before a group's first were all empty or in lower groups.
    most_before = itertools.accumulate(size_of.values(), initial=groups.count(None))
    return all(group <= most for group, most in zip(size_of, most_before, strict=False))


PREDICT = OwnColumns(
    {
        "prediction": _ANY,
        "probabilities": _JSON,
        "confidence": _NUMBER,
        "score": _NUMBER,
        "(?s)probability_.+": _NUMBER,
        r"top\d+(_probability)?": _ANY,
        "familiarity": _NUMBER,
        "length": _NUMBER,
        "depth": _NUMBER,
        "reason": "empty_text|low_confidence|unfamiliar|out_of_scope|bad_marks|no_terms"
        "|pairs_left_out",
        "marks_error": _ANY,
        "corrections": _JSON,
        "model_id": "[0-9a-f]+",
    },
    marks=("prediction", "probabilities", "familiarity", "reason"),
    common=("prediction", "confidence", "score", "reason"),
)
# With --terms, `predict` first says where each result is from.
TERMS = dataclasses.replace(
    PREDICT,
    patterns={"row": _NUMBER, "span": _ANY, "start": _NUMBER, "end": _NUMBER}
    | {"span2": _ANY, "start2": _NUMBER, "end2": _NUMBER, **PREDICT.patterns},
)
AUDIT = OwnColumns(
    {"row": _NUMBER, "suggestion": _ANY, "suspicion": _NUMBER, "conflicts_with": r"[\d ,.]+"},
    marks=("suggestion", "suspicion", "conflicts_with"),
)
SUGGEST = OwnColumns({"row": _NUMBER, "picked_from": _ANY}, marks=("row", "picked_from"))
GATE = OwnColumns(
    {"row": _NUMBER, "change": "broken|fixed", "old_prediction": _ANY, "new_prediction": _ANY},
    marks=("change", "old_prediction", "new_prediction"),
)
ANSWER = OwnColumns(
    {
        "answer": _ANY,
        "matches": _JSON,
        "type": _ANY,
        "match_question": _ANY,
        "match_score": _NUMBER,
        "match_index": _NUMBER,
        "match_id": _ANY,
    },
    marks=("answer", "matches", "match_question", "match_score", "match_index"),
)
DEDUPE = OwnColumns(
    {"group": r"\d{1,9}", "size": r"[1-9]\d{0,8}", "group_id": _ANY},
    marks=("group", "size"),
    proof=_are_duplicates,
)
EVERY_COMMAND = (PREDICT, AUDIT, SUGGEST, GATE, ANSWER, DEDUPE)
