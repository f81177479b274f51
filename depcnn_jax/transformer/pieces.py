"""Tokenized examples, and batches of their pieces, packed into rows with little padding."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import flax.struct
import numpy as np
from jaxtyping import Array, Float, Int

_GROWTH = 1.5  # Between one shape and the next, so that few programs are ever compiled.
_LEAST_WINDOW = 64
_COSTLY_WINDOW = 800  # At this width, attention takes as long as the rest of a small model.
_PIECES_PER_CALL = (64, 256, 1024)  # In prediction. More are no faster on a CPU.
_PIECES_PER_TEXT = 4  # A call has a place for a text for every so many pieces.
_FULL = 0.97  # First fit can nearly always fill rows this far.

# What the head reads of a long example: the mean of a transformer's windows, or else each window.
# `of_windows` in network.py has the rules that then join the windows' logits.
Windows = Literal["mean", "match", "labels", "classes"]


class Links(flax.struct.PyTreeNode):
    """Which pieces overlap which words. Either may overlap several of the other.

    Attributes:
        pieces: Each link's piece, as a place in the rows laid end to end.
        words: Its word, or -1 for padding.
        weights: One over the number of links that its word has, or 0 for padding.
    """

    pieces: Int[Array, "*batches links"]
    words: Int[Array, "*batches links"]
    weights: Float[Array, "*batches links"]


class Pieces(flax.struct.PyTreeNode):
    """Sequences of subword pieces, several to a row. A sequence is a text, a pair or a window.

    Attributes:
        vector_rows: The row of `Sequences.vectors` that each piece has.
        token_types: 1 in the second text of a pair, if the tokenizer marks that, and else 0.
        positions: Each piece's place within its sequence, from 0.
        segments: Each piece's sequence, or -1 for padding.
        texts: The pooled vector that each piece counts towards, or -1 for padding.
        links: The words that the pieces spell.
        width: The number of pooled vectors of an example. It is static under `jit`.
        least_window: As in `Sequences`. It is static too.
    """

    vector_rows: Int[Array, "*batches rows window"]
    token_types: Int[Array, "*batches rows window"]
    positions: Int[Array, "*batches rows window"]
    segments: Int[Array, "*batches rows window"]
    texts: Int[Array, "*batches rows window"]
    links: Links
    width: int = flax.struct.field(pytree_node=False, default=1)
    least_window: int = flax.struct.field(pytree_node=False, default=0)


class Shape(NamedTuple):
    """The padded size of a batch of pieces."""

    rows: int
    window: int

    @property
    def pieces(self) -> int:
        return self.rows * self.window

    @property
    def cost(self) -> float:
        return self.pieces * (1 + self.window / _COSTLY_WINDOW)


@dataclasses.dataclass(frozen=True)
class Sequences:
    """Tokenized examples as flat arrays, ready to be packed in any order.

    Attributes:
        vectors: The pretrained vector of each distinct piece.
        ids: The tokenizer's id of each distinct piece.
        vector_rows: Each piece's distinct piece.
        token_types: Each piece's token type.
        bounds: Where each sequence's pieces start, and where the last one's end.
        sides: Which of its example's pooled vectors each sequence counts towards.
        example_bounds: Where each example's sequences start, likewise.
        links: For each link, its piece in this corpus, its text in the example, and its word.
        link_bounds: Where each example's links start, likewise.
        width: The number of pooled vectors of an example. A joint pair has one.
        least_window: If some examples have several windows, to be judged alone, the fewest pieces
            that such a window can have. Otherwise it is 0.
    """

    vectors: Float[np.ndarray, "distinct dim"]
    ids: Int[np.ndarray, " distinct"]
    vector_rows: Int[np.ndarray, " pieces"]
    token_types: Int[np.ndarray, " pieces"]
    bounds: Int[np.ndarray, " sequences+1"]
    sides: Int[np.ndarray, " sequences"]
    example_bounds: Int[np.ndarray, " examples+1"]
    links: Int[np.ndarray, "links 3"]
    link_bounds: Int[np.ndarray, " examples+1"]
    width: int
    least_window: int = 0

    def __len__(self) -> int:
        return len(self.example_bounds) - 1

    @property
    def lengths(self) -> Int[np.ndarray, " examples"]:
        """The pieces of each example, over all its sequences."""
        return np.diff(self.bounds[self.example_bounds])

    @property
    def longest(self) -> Int[np.ndarray, " examples"]:
        """The pieces of each example's longest sequence."""
        return np.maximum.reduceat(np.diff(self.bounds), self.example_bounds[:-1])

    def by_window(self) -> "Sequences":
        """Makes each window of single texts or joint pairs an example, with no links to words."""
        bounds = np.arange(len(self.bounds))
        return dataclasses.replace(
            self, example_bounds=bounds, link_bounds=0 * bounds, least_window=0
        )

    def batch(
        self,
        picks: Int[np.ndarray, "*batches examples"],
        shapes: Sequence[Shape],
        first_words: Int[np.ndarray, "*batches examples texts"] | None = None,
    ) -> Pieces:
        """Packs the picked examples into NumPy arrays.

        Args:
            picks: The examples by number, with -1 for a spare place. Leading axes give a stack of
                batches of one shape.
            shapes: The first that fits is taken. Past the last, the capacity grows by halves.
            first_words: The number that the first word of each text has in `Links.words`.
                Without it, there are no links.
        """
        stack, flat = picks.shape[:-1], picks.reshape(-1, picks.shape[-1])
        shape, link_capacity = self.fitting_shape(picks, shapes), 0
        if first_words is not None:
            links_needed = _counts(self.link_bounds, flat).sum(1).max()
            link_capacity = 2 * shape.pieces * int(links_needed // (2 * shape.pieces) + 1)
            first_words = first_words.reshape(*flat.shape, -1)

        batches = []
        for number, examples in enumerate(flat):
            sequences, slots = _ranges(self.example_bounds, examples)
            starts = first_fit(self._sizes[sequences], shape)
            assert starts is not None
            words = None if first_words is None else first_words[number]
            links = self._links(examples, sequences, starts, words, link_capacity)
            batches.append(self._laid_out(sequences, slots, starts, shape, links))
        return _stacked(batches, stack)

    def fitting_shape(
        self, picks: Int[np.ndarray, "*batches examples"], shapes: Sequence[Shape]
    ) -> Shape:
        """Returns the shape that `batch` gives these picks."""
        batches = self._sizes_by_batch(picks)
        larger = _larger_shapes(shapes[-1], max(map(_longest, batches)))
        return next(
            shape
            for shape in itertools.chain(shapes, larger)
            if all(first_fit(sizes, shape) is not None for sizes in batches)
        )

    @functools.cached_property
    def _sizes(self) -> Int[np.ndarray, " sequences"]:
        return np.diff(self.bounds)

    def _sizes_by_batch(self, picks: Int[np.ndarray, "*batches examples"]) -> list[np.ndarray]:
        flat = picks.reshape(-1, picks.shape[-1])
        return [self._sizes[_ranges(self.example_bounds, examples)[0]] for examples in flat]

    def _laid_out(
        self,
        sequences: Int[np.ndarray, " sequences"],
        slots: Int[np.ndarray, " sequences"],
        starts: Int[np.ndarray, " sequences"],
        shape: Shape,
        links: Links,
    ) -> Pieces:
        pieces, segments = _ranges(self.bounds, sequences)
        positions = pieces - self.bounds[sequences][segments]

        def lay_out(values: np.ndarray, padding: int = 0) -> Any:
            out = np.full(shape.pieces, padding, np.int32)
            out[starts[segments] + positions] = values
            return out.reshape(shape)

        return Pieces(
            vector_rows=lay_out(self.vector_rows[pieces]),
            token_types=lay_out(self.token_types[pieces]),
            positions=lay_out(positions),
            segments=lay_out(segments, -1),
            texts=lay_out((slots * self.width + self.sides[sequences])[segments], -1),
            links=links,
            width=self.width,
            least_window=self.least_window,
        )

    def _links(
        self,
        picks: Int[np.ndarray, " examples"],
        sequences: Int[np.ndarray, " sequences"],
        starts: Int[np.ndarray, " sequences"],
        first_words: Int[np.ndarray, "examples texts"] | None,
        capacity: int,
    ) -> Links:
        arrays: Any = (
            np.zeros(capacity, np.int32),
            np.full(capacity, -1, np.int32),
            np.zeros(capacity, "f4"),
        )
        if first_words is None:
            return Links(*arrays)
        numbers, slots = _ranges(self.link_bounds, picks)
        pieces, texts, words = self.links[numbers].T
        in_corpus = np.searchsorted(self.bounds, pieces, "right") - 1
        counts = _counts(self.example_bounds, picks)
        in_batch = (np.cumsum(counts) - counts - self.example_bounds[picks])[slots] + in_corpus
        words = first_words[slots, texts] + words
        places = starts[in_batch] + pieces - self.bounds[sequences[in_batch]]
        for array, values in zip(
            arrays, (places, words, 1 / np.bincount(words)[words]), strict=True
        ):
            array[: len(values)] = values
        return Links(*arrays)

    def least_shape(self, picks: Int[np.ndarray, "batches examples"], quantile: float = 1) -> Shape:
        """Returns the cheapest capacity that fits this proportion of some batches.

        Narrow rows save attention, and wide ones can be packed more tightly.
        """
        batches = self._sizes_by_batch(picks)
        totals, longest = ([f(batch) for batch in batches] for f in (np.sum, _longest))
        total, least = (int(np.quantile(v, quantile, method="higher")) for v in (totals, longest))

        def narrowest(rows: int) -> Shape:
            shape = Shape(rows, max(math.ceil(total / rows), least))
            while np.mean([first_fit(batch, shape) is not None for batch in batches]) < quantile:
                shape = Shape(rows, shape.window + 1 + shape.window // 64)
            return shape

        counts = {max(total // width, 1) for width in (least, max(least, _LEAST_WINDOW))}
        return min(map(narrowest, sorted(counts)), key=lambda shape: shape.cost)

    def in_order(self) -> Iterator[tuple[Int[np.ndarray, " places"], Shape]]:
        """Yields picks that cover the examples in order, each with one of a few shapes."""
        lengths, longest, first = self.lengths, self.longest, 0
        ends = np.cumsum(lengths)
        while first < len(self):
            done = ends[first] - lengths[first]
            left = max(ends[-1] - done, (len(self) - first) * _PIECES_PER_TEXT)
            capacity = next(
                (n for n in _PIECES_PER_CALL if left <= _FULL * n), _PIECES_PER_CALL[-1]
            )
            last = max(np.searchsorted(ends, done + _FULL * capacity, "right"), first + 1)
            last = min(last, first + capacity // _PIECES_PER_TEXT)
            while True:
                window = max(_LEAST_WINDOW, 2 ** math.ceil(math.log2(longest[first:last].max())))
                shape = Shape(max(capacity // window, 1), window)
                sizes = self._sizes[self.example_bounds[first] : self.example_bounds[last]]
                if last == first + 1 or first_fit(sizes, shape) is not None:
                    break
                last -= 1
            places = first + np.arange(capacity // _PIECES_PER_TEXT)
            yield np.where(places < last, places, -1), shape
            first = last


def first_fit(lengths: Sequence[int] | np.ndarray, shape: Shape) -> np.ndarray | None:
    """Puts sequences, longest first, each into the first row that fits. Returns where they start.

    >>> first_fit([2, 3, 1, 2], Shape(rows=2, window=4)).tolist()
    [4, 0, 3, 6]
    >>> first_fit([3, 3, 2], Shape(rows=2, window=4)) is None
    True
    """
    sizes, used = np.asarray(lengths).tolist(), [0] * shape.rows
    starts = np.zeros(len(sizes), int)
    for sequence in sorted(range(len(sizes)), key=lambda sequence: -sizes[sequence]):
        most = shape.window - sizes[sequence]
        row = next((row for row, taken in enumerate(used) if taken <= most), None)
        if row is None:
            return None
        starts[sequence] = row * shape.window + used[row]
        used[row] += sizes[sequence]
    return starts


def _stacked(parts: Sequence[Any], stack: tuple[int, ...]) -> Any:
    """Gives every array of some `Pieces` the leading axes `stack`."""
    first = parts[0]
    if isinstance(first, np.ndarray):
        return np.reshape(parts, (*stack, *first.shape))
    names = (name for name, value in vars(first).items() if not isinstance(value, int))
    return first.replace(**{n: _stacked([getattr(p, n) for p in parts], stack) for n in names})


def _longest(lengths: Int[np.ndarray, " sequences"]) -> int:
    return int(lengths.max(initial=1))


def _larger_shapes(shape: Shape, longest: int) -> Iterator[Shape]:
    """Widens the rows while a sequence is too long for them, and then adds rows."""
    while True:
        if longest <= shape.window:
            shape = Shape(math.ceil(shape.rows * _GROWTH), shape.window)
        else:
            window = math.ceil(shape.window * _GROWTH)
            shape = Shape(math.ceil(shape.pieces / window), window)
        yield shape


def _counts(
    bounds: Int[np.ndarray, " groups+1"], picks: Int[np.ndarray, "*picks"]
) -> Int[np.ndarray, "*picks"]:
    return np.where(picks < 0, 0, bounds[picks + 1] - bounds[picks])


def _ranges(
    bounds: Int[np.ndarray, " groups+1"], picks: Int[np.ndarray, " picks"]
) -> tuple[Int[np.ndarray, " items"], Int[np.ndarray, " items"]]:
    """Returns the items of the picked groups, and each one's place in `picks`. -1 has none."""
    counts = _counts(bounds, picks)
    slots = np.repeat(np.arange(len(picks)), counts)
    return np.arange(len(slots)) + (bounds[picks] - np.cumsum(counts) + counts)[slots], slots
