"""The error that users can mend themselves."""

import difflib
from collections.abc import Collection


class UserError(ValueError):
    """Bad input or a missing resource. The message is one line with the cause and the remedy."""


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    """Refuses a value that is not one of `choices`, and suggests the nearest."""
    if value not in choices:
        nearest = difflib.get_close_matches(value, choices, n=1, cutoff=0.75)
        hint = f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(choices)}"
        raise UserError(f"unknown {what} {value!r}; {hint}")
