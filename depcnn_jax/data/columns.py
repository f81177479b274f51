"""Finds the wanted columns among a table's, whatever their case and spacing."""

from collections.abc import Sequence

from depcnn_jax.errors import UserError

# The line or record that a row starts on, and its cells in the columns that were asked for.
Row = tuple[int, list[str]]

HEAD = 50  # Lines or records in which the column names must appear.


class MissingColumn(UserError):
    """A table lacks some columns. Whoever asked for them adds the remedy."""

    def __init__(self, name: str, lacking: Sequence[str], header: Sequence[str]) -> None:
        super().__init__(
            f"{name} has no column {' or '.join(map(repr, lacking))}; its columns are "
            + ", ".join(repr(column[:40]) for column in header[:30])
        )
        self.lacking = lacking


def column_key(column: str) -> str:
    return column.strip().casefold()


def find_columns(
    header: Sequence[str], name: str, required: Sequence[str], optional: Sequence[str]
) -> list[int | None]:
    """Returns the place of each required and then each optional column, or None if absent."""
    keys = list(map(column_key, header))
    if lacking := [column for column in required if column_key(column) not in keys]:
        raise MissingColumn(name, lacking, header)
    wanted = [column_key(column) for column in (*required, *optional)]
    for key in wanted:
        if keys.count(key) > 1:
            raise UserError(f"{name}: two columns are named {key!r}; rename one")
    return [keys.index(key) if key in keys else None for key in wanted]
