"""Sparse rows in NumPy alone, so that prediction can do without SciPy."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

_ROWS_AT_ONCE = 512  # Their entries are sorted within the CPU's cache.


@dataclasses.dataclass(frozen=True, eq=False)
class SparseRows:
    """A matrix in compressed sparse row form, with SciPy's names for its arrays.

    >>> counts = SparseRows.counting(np.array([2, 0, 2, 1]), [3, 0, 1], width=3)
    >>> counts.toarray().tolist()
    [[1.0, 0.0, 2.0], [0.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    >>> (counts @ np.array([[1.0], [10.0], [100.0]])).tolist()
    [[201.0], [0.0], [10.0]]

    Attributes:
        data: The entries' values, row after row.
        indices: Each entry's column.
        indptr: Where each row's entries start, and where the last one's end.
    """

    data: Float[np.ndarray, " entries"]
    indices: Int[np.ndarray, " entries"]
    indptr: Int[np.ndarray, " rows+1"]
    width: int

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """Takes a dense array or one of SciPy's."""
        if isinstance(matrix, np.ndarray):
            rows, columns = np.nonzero(matrix)
            return cls.at(rows, columns, matrix[rows, columns], matrix.shape)
        matrix = matrix.tocsr()
        return cls(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1])

    @classmethod
    def at(
        cls,
        rows: Int[np.ndarray, " entries"],
        columns: Int[np.ndarray, " entries"],
        values: Float[np.ndarray, " entries"],
        shape: Sequence[int],
    ) -> Self:
        """Takes entries that are in the order of their rows."""
        return cls(values, columns, np.searchsorted(rows, np.arange(shape[0] + 1)), shape[1])

    @classmethod
    def counting(
        cls, columns: Int[np.ndarray, " items"], lengths: Sequence[int], width: int
    ) -> Self:
        """Counts how often each row lists each column. `lengths` splits the list into rows."""
        blocks, start = [], 0
        for first in range(0, max(len(lengths), 1), _ROWS_AT_ONCE):
            sizes = lengths[first : first + _ROWS_AT_ONCE]
            kind: Any = np.uint32 if len(sizes) * width < 2**32 else np.uint64
            offsets = np.arange(len(sizes) + 1, dtype=kind) * width
            cells = offsets[:-1].repeat(sizes)
            cells += columns[start : start + len(cells)].astype(kind)
            start += len(cells)
            cells.sort()
            is_first = np.empty(len(cells) + 1, bool)
            is_first[0] = is_first[-1] = True
            np.not_equal(cells[1:], cells[:-1], out=is_first[1:-1])
            [firsts] = is_first.nonzero()
            cells = cells.take(firsts[:-1])
            indptr = cells.searchsorted(offsets)
            cells -= offsets[:-1].repeat(indptr[1:] - indptr[:-1])
            counts = (firsts[1:] - firsts[:-1]).astype(np.float32)
            blocks.append(cls(counts, cells.astype(np.int32), indptr, width))
        return vstack(blocks)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def lengths(self) -> Int[np.ndarray, " rows"]:
        return self.indptr[1:] - self.indptr[:-1]

    @property
    def rows(self) -> Int[np.ndarray, " entries"]:
        """Each entry's row."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def with_data(self, data: Float[np.ndarray, " entries"]) -> Self:
        return type(self)(data, self.indices, self.indptr, self.width)

    def scaled(self, by_column: Float[np.ndarray, " width"]) -> Self:
        return self.with_data(self.data * by_column.take(self.indices))

    def row_sums(self) -> Float[np.ndarray, " rows"]:
        sums, is_filled = np.zeros(len(self), self.data.dtype), self.lengths > 0
        sums[is_filled] = np.add.reduceat(self.data, self.indptr[:-1][is_filled])
        return sums

    def __mul__(self, other: Self) -> Self:
        """Multiplies entry by entry."""
        return self._combined(other, np.multiply)

    def __sub__(self, other: Self) -> Self:
        return self._combined(other, np.subtract)

    def __abs__(self) -> Self:
        return self.with_data(abs(self.data))

    def __matmul__(self, matrix: "np.ndarray | SparseRows") -> Float[np.ndarray, "rows outputs"]:
        """Takes a row at a time, so that its terms never leave the cache. The result is dense."""
        product = np.zeros((len(self), matrix.shape[1]), np.float32)
        data, indices = self.data.astype(np.float32, copy=False), self.indices.astype(np.intp)
        for row, (start, end) in enumerate(itertools.pairwise(self.indptr.tolist())):
            picked = matrix.take(indices[start:end], 0)
            if isinstance(picked, SparseRows):
                terms = picked.data * np.repeat(data[start:end], picked.lengths)
                product[row] = np.bincount(picked.indices, terms, picked.width)
            else:
                product[row] = data[start:end].dot(picked)
        return product

    def take(self, rows: Int[np.ndarray, " some"], axis: int = 0) -> Self:
        """Picks rows, as the method of a dense array does."""
        assert axis == 0
        lengths = self.indptr[rows + 1] - self.indptr[rows]
        indptr = np.append(0, np.cumsum(lengths))
        entries = np.arange(indptr[-1]) + np.repeat(self.indptr[rows] - indptr[:-1], lengths)
        return type(self)(self.data[entries], self.indices[entries], indptr, self.width)

    def toarray(self) -> Float[np.ndarray, "rows width"]:
        dense = np.zeros(self.shape, self.data.dtype)
        dense[self.rows, self.indices] = self.data
        return dense

    def to_scipy(self) -> Any:
        """For training, whose libraries need SciPy's type, with 32-bit indices."""
        from scipy import sparse

        places = (array.astype(np.int32, copy=False) for array in (self.indices, self.indptr))
        return sparse.csr_array((self.data, *places), self.shape)

    def _combined(self, other: Self, operation: Callable[..., np.ndarray]) -> Self:
        cells = [side.rows * self.width + side.indices for side in (self, other)]
        every = np.sort(np.concatenate(cells), kind="stable")  # Which merges two sorted runs.
        every = every[np.diff(every, prepend=-1) > 0]
        sides = np.zeros((2, len(every)), self.data.dtype)
        for side, its_cells, data in zip(sides, cells, (self.data, other.data), strict=True):
            side[np.searchsorted(every, its_cells)] = data
        values = operation(*sides)
        rows, columns = np.divmod(every[values != 0], max(self.width, 1))
        return self.at(rows, columns, values[values != 0], self.shape)


def vstack(parts: Sequence[Any]) -> Any:
    """Puts `SparseRows` below one another."""
    if len(parts) == 1:
        return parts[0]
    data, indices, lengths = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("data", "indices", "lengths")
    )
    return SparseRows(data, indices, np.append(0, np.cumsum(lengths)), parts[0].width)


def hstack(parts: Sequence[SparseRows]) -> SparseRows:
    indptr = sum((part.indptr for part in parts[1:]), parts[0].indptr)
    if len(parts[0]) == 1:  # As for a service's one text, where each call of NumPy counts.
        *starts, width = itertools.accumulate((part.width for part in parts), initial=0)
        columns = [part.indices + start for part, start in zip(parts, starts, strict=True)]
        values = np.concatenate([part.data for part in parts])
        return SparseRows(values, np.concatenate(columns), indptr, width)
    data = np.empty(indptr[-1], np.result_type(*(part.data for part in parts)))
    indices, free, width = np.empty(indptr[-1], np.int32), indptr[:-1], 0
    for part in parts:
        places = np.arange(len(part.data)) + np.repeat(free - part.indptr[:-1], part.lengths)
        data[places], indices[places] = part.data, part.indices + width
        free, width = free + part.lengths, width + part.width
    return SparseRows(data, indices, indptr, width)
