"""Tells the columns that a command added to a table from a user's columns of the same names.

A command replaces its own columns, so that its output can be its next input. A name proves nothing,
since users have a `row`, a `reason` or a `score` too. Columns are a command's own if they stand
side by side in its order, hold only what it writes there, and include two of its marks. Three
marks are proof wherever they stand.
"""

import collections
import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from depcnn_jax.files.columns import Column, is_null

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
    """

    patterns: Mapping[str, str]
    marks: Collection[str]

    def among(self, records: Iterable[Mapping[Column, str]]) -> dict[Column, bool]:
        """Returns every column of a table, as they first appear, and whether it is one of these."""
        kinds: dict[Column, _Kind | None] = {}
        edited = set()  # These hold something that the command never writes.
        for record in records:
            for column, cell in record.items():
                if column not in kinds:
                    kinds[column] = self._kind(column[0].strip())
                kind = kinds[column]
                if kind and cell.strip() and not (kind.cells.fullmatch(cell) or is_null(cell)):
                    edited.add(column)
        own = self._own(kinds, edited)
        return {column: column in own for column in kinds}

    def _kind(self, name: str) -> _Kind | None:
        for place, (names, cells) in enumerate(self.patterns.items()):
            if re.fullmatch(names, name):
                return _Kind(name, place, re.compile(cells))
        return self._kind(name.removeprefix(PREFIX)) if name.startswith(PREFIX) else None

    def _own(self, kinds: Mapping[Column, _Kind | None], edited: set[Column]) -> set[Column]:
        counts = collections.Counter(kind.name for kind in kinds.values() if kind)
        runs = [{n: c for n, c in run.items() if c not in edited} for run in _runs(kinds)]
        found = [run.keys() & self.marks for run in runs]
        if all(len(marks) < 2 for marks in found) and len(set().union(*found)) < 3:
            return set()
        own = set[Column]()
        for run, marks in zip(runs, found, strict=True):
            # A mark that the table has only once was moved here, or cut off by an inserted column.
            if len(marks) > 1 or any(counts[name] == 1 for name in marks):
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
        "reason": "empty_text|low_confidence|unfamiliar|out_of_scope",
        "corrections": _JSON,
        "model_id": "[0-9a-f]+",
    },
    marks=("prediction", "probabilities", "familiarity", "reason"),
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
    {"group": r"\d+", "size": r"[1-9]\d*", "group_id": _ANY}, marks=("group", "size")
)
EVERY_COMMAND = (PREDICT, AUDIT, SUGGEST, GATE, ANSWER, DEDUPE)
