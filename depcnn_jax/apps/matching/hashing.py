"""The hashing trick, with the columns that scikit-learn's `FeatureHasher` gives.

Importing that library would take longer than all the rest of `answer` does on a small file.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import UInt8, UInt32
from scipy import sparse

COLUMNS = 2**18  # Each product of sparse matrices takes time in step with this.


def hashed_rows(rows: Sequence[Sequence[str]], weights: Sequence[float] | None = None) -> Any:
    """Returns a sparse row for each list of terms. `weights` has those of all terms in turn."""
    terms = list(map(str.encode, itertools.chain.from_iterable(rows)))
    lengths = np.fromiter(map(len, terms), int, len(terms))
    joined, starts = np.frombuffer(b"".join(terms), np.uint8), np.cumsum(lengths) - lengths
    hashes = np.zeros(len(terms), np.uint32)
    for length in np.unique(lengths).tolist():
        places = np.flatnonzero(lengths == length)
        hashes[places] = _murmur3(joined[starts[places, None] + np.arange(length)])
    columns = abs(hashes.view(np.int32)) % COLUMNS
    values = np.ones(len(terms), np.float32) if weights is None else np.array(weights, np.float32)
    bounds = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    matrix = sparse.csr_array((values, columns, bounds), (len(rows), COLUMNS))
    matrix.sum_duplicates()
    return matrix


def _murmur3(keys: UInt8[np.ndarray, "keys length"]) -> UInt32[np.ndarray, " keys"]:
    """Appleby's 32-bit MurmurHash3, with the seed 0."""
    length = keys.shape[1]
    blocks = np.pad(keys, ((0, 0), (0, -length % 4))).view("<u4")
    hashes = np.zeros(len(keys), np.uint32)
    for number, block in enumerate((_rotated(blocks * 0xCC9E2D51, 15) * 0x1B873593).T):
        hashes ^= block
        if number < length // 4:  # A short last block is not mixed in further.
            hashes = _rotated(hashes, 13) * 5 + 0xE6546B64
    hashes ^= length
    hashes = (hashes ^ (hashes >> 16)) * 0x85EBCA6B
    hashes = (hashes ^ (hashes >> 13)) * 0xC2B2AE35
    return hashes ^ (hashes >> 16)


def _rotated(words: UInt32[np.ndarray, "*shape"], bits: int) -> UInt32[np.ndarray, "*shape"]:
    return (words << bits) | (words >> (32 - bits))
