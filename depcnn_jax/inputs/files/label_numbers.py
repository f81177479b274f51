"""Labels that are numbers, in which a point or a comma may mark a fraction or thousands."""

import dataclasses
import re
from collections.abc import Iterable, Iterator

from depcnn_jax.inputs.example import Example
from depcnn_jax.trees.errors import UserError

DECIMAL_MARKS = (".", ",")

_SIGN = "[-+\N{MINUS SIGN}]?"
_AMBIGUOUS = re.compile(rf"{_SIGN}[1-9]\d{{0,2}}([.,])\d{{3}}")
_FRACTION = re.compile(rf"{_SIGN}\d*([.,])\d+(?:[eE][-+]?\d+)?")
# India writes 100,000 as 1,00,000.
_GROUPED = re.compile(rf"{_SIGN}[1-9]\d{{0,2}}([., '\u2019])(?:\d{{2,3}}\1)*\d{{3}}(?:[.,]\d+)?")


def is_ambiguous(cell: str) -> bool:
    """Tells whether a number is like 1,250: thousands in English, and a fraction in German."""
    return bool(_AMBIGUOUS.fullmatch(cell))


def as_fraction(cell: str) -> str:
    """Spells a number so that its mark cannot be taken for one of thousands."""
    return f"{cell}0" if is_ambiguous(cell) else cell


def with_decimal_mark(examples: Iterable[Example], mark: str, flag: str) -> Iterator[Example]:
    """Takes the marks for thousands out of the labels of a file whose decimal mark is stated."""
    for example in examples:
        label = example.label
        if (grouped := _GROUPED.fullmatch(label)) and grouped[1] != mark:
            label = label.replace(grouped[1], "")
        if (fraction := _FRACTION.fullmatch(label)) and fraction[1] != mark:
            raise UserError(
                f"{example.where}: the label {example.label} has the decimal mark {fraction[1]!r}, "
                f"and {flag} is {mark!r}; mend whichever is wrong"
            )
        yield dataclasses.replace(example, label=as_fraction(label))


def with_evident_marks(examples: Iterable[Example], flag: str) -> Iterator[Example]:
    """Reads 2.500 as a fraction, and at the end refuses the file unless others bear that out."""
    evident_marks = set()
    first_ambiguous: dict[str, Example] = {}
    for example in examples:
        if ambiguous := _AMBIGUOUS.fullmatch(example.label):
            first_ambiguous.setdefault(ambiguous[1], example)
        elif fraction := _FRACTION.fullmatch(example.label):
            evident_marks.add(fraction[1])
        yield dataclasses.replace(example, label=as_fraction(example.label))
    for mark, example in first_ambiguous.items():
        if evident_marks != {mark}:
            [other] = {*DECIMAL_MARKS} - {mark}
            whole, fractional = example.label.replace(mark, ""), example.label.replace(mark, ".")
            raise UserError(
                f"{example.where}: the label {example.label} is ambiguous, as {mark!r} may mark "
                f"thousands or a fraction; give {flag}='{other}' if it is {whole}, or "
                f"{flag}='{mark}' if it is {fractional.rstrip('0').rstrip('.')}"
            )
