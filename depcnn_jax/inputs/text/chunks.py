"""Groups a stream of texts into chunks of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from depcnn_jax.trees.tree import as_string

_T = TypeVar("_T")

CHUNK_CHARACTERS = 60_000


def never_paused() -> bool:
    return False


def chunks(
    items: Iterable[_T],
    spell: Callable[[Any], str] = as_string,
    paused: Callable[[], bool] = never_paused,
    size: int = 0,
) -> Iterator[list[_T]]:
    """Groups texts by size, which bounds memory and the work that an interruption loses.

    Args:
        spell: Gives an item's characters, to measure it by.
        paused: Tells whether the next item would have to be waited for, which ends a chunk early.
        size: The characters in a chunk, if not `CHUNK_CHARACTERS`.
    """
    chunk: list[_T] = []
    characters = 0
    for item in items:
        chunk.append(item)
        characters += len(spell(item)) + 20  # Even an empty text takes room.
        if characters >= (size or CHUNK_CHARACTERS) or paused():
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
