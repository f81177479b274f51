"""From running text to sequences of pieces: special pieces, pairs, windows, and links to words."""

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from tokenizers import Tokenizer

from depcnn_jax.support.sparse import SparseRows
from depcnn_jax.transformer.markers import MARKER_CHARACTERS, Tokenized, with_markers
from depcnn_jax.transformer.pieces import Sequences

Span = tuple[int, int]  # Of characters.
_TEXTS_AT_ONCE = 4096  # The tokenizer's results take a kilobyte a text.
# A transformer misses one sentence among hundreds of pieces, and finds it among these.
_SHORT_WINDOW = 64
_MOST_CROSSED = 4  # Without a limit, a pair's time would grow with the square of its length.


class Passage(NamedTuple):
    """A text, and where each of its words lies in it. A node with no word has an empty span.

    `marks` has the words of each marked span, for a model that reads those.
    """

    text: str
    spans: Sequence[Span] = ()
    marks: Sequence[Collection[int]] = ()


class _Slot(NamedTuple):
    """A part of a sequence: the pieces of one `text`, or else the special piece `id`."""

    text: int | None
    id: int
    token_type: int


class PieceTokenizer:
    """Tokenizes as a model was pretrained to read. It keeps no state, so threads can share it.

    Args:
        window: The most pieces in a sequence. A longer text is read in several windows.
        prompt: What the model was trained to see before a text.
    """

    def __init__(self, tokenizer: Tokenizer, window: int, prompt: str = "") -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # A text that says "[SEP]" is only text.
        self._tokenizer, self._window, self.prompt = tokenizer, window, prompt
        self.short_window = min(window, _SHORT_WINDOW)
        self._templates = {texts: self._template(texts) for texts in (1, 2)}

    def save(self, path: Path) -> None:
        """Writes a `tokenizer.json` that neither pads nor truncates."""
        self._tokenizer.save(str(path), pretty=False)

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns each text's pieces, with no special ones."""
        return [each.ids for each in self._tokenizer.encode_batch(texts, add_special_tokens=False)]

    def capacity(self, texts: int) -> int:
        """Returns the most pieces that one or two texts can have, and fit in one window."""
        return self._window - len(self._templates[texts]) + texts

    def unknown_shares(self, texts: Sequence[str]) -> Float[np.ndarray, " texts"]:
        """Returns the share of each text's pieces that stand for characters which it lacks."""
        unknown = self._unknown
        return np.array([np.mean([id in unknown for id in ids] or 1) for ids in self.ids(texts)])

    @functools.cached_property
    def markers(self) -> list[int]:
        """The piece on both sides of the first marked span, and that of the second."""
        spelt = self.ids([f" {character}" for character in MARKER_CHARACTERS])
        pieces = dict.fromkeys(ids[-1] for ids in spelt if ids)  # The space may be a piece too.
        return [id for id in pieces if id not in self._unknown][:2]

    @property
    def _unknown(self) -> set[int | None]:
        return {self._tokenizer.token_to_id(name) for name in ("[UNK]", "<unk>")}

    def word_vectors(
        self, words: Sequence[str], table: Float[np.ndarray, "vocabulary dim"]
    ) -> Float[np.ndarray, "words dim"]:
        """Returns the mean vector of each word's pieces, out of context."""
        pieces = self.ids([f" {word}" for word in words])
        counts = np.array([len(ids) for ids in pieces], int)
        used, columns = np.unique([id for ids in pieces for id in ids], return_inverse=True)
        weights = np.repeat(1 / np.maximum(counts, 1), counts).astype(np.float32)
        means = SparseRows(weights, columns, np.cumsum([0, *counts]), len(used))
        return means @ np.asarray(table[used.astype(int)])

    def sequences(
        self,
        examples: Sequence[Sequence[Passage]],
        table: Float[np.ndarray, "vocabulary dim"],
        joint: bool = False,
        symmetric: bool = False,
        by_window: bool = False,
    ) -> Sequences:
        """Tokenizes examples of one or two texts.

        Args:
            joint: Whether a pair is read as one sequence.
            symmetric: Sorts a joint pair's texts, so that their given order cannot matter.
            by_window: Whether each window of a long example is to be judged alone. They are then
                short, and each of a joint pair's longer text meets several of the other's.
        """
        ids: list[int] = []
        token_types: list[int] = []
        links: list[int] = []
        bounds, sides, example_bounds, link_bounds = [0], [], [0], [0]
        tokenized = self._tokenized(passage for example in examples for passage in example)
        for example in examples:
            texts = [next(tokenized) for _ in example]
            order = list(range(len(example)))
            if symmetric:
                order.sort(key=lambda side: example[side].text)
            groups = [order] if joint else [[side] for side in sorted(order)]
            for pooled, group in enumerate(groups):
                for windows in self._windows([len(texts[side].ids) for side in group], by_window):
                    for slot in self._templates[len(group)]:
                        if slot.text is None:
                            ids.append(slot.id)
                        else:
                            side, window = group[slot.text], windows[slot.text]
                            for piece, words in enumerate(texts[side].words[window], len(ids)):
                                for word in words:
                                    links += piece, side, word
                            ids += texts[side].ids[window]
                        token_types += [slot.token_type] * (len(ids) - len(token_types))
                    bounds.append(len(ids))
                    sides.append(pooled)
            example_bounds.append(len(sides))
            link_bounds.append(len(links) // 3)

        has_windows = by_window and len(sides) > len(examples)
        distinct, vector_rows = np.unique(np.array([*ids, 0], np.int32), return_inverse=True)
        return Sequences(
            vectors=np.asarray(table[distinct], np.float32),
            ids=distinct,
            vector_rows=vector_rows[:-1].astype(np.int32),
            token_types=np.array(token_types, np.int8),
            bounds=np.array(bounds),
            sides=np.array(sides, np.int32),
            example_bounds=np.array(example_bounds),
            links=np.array(links, np.int32).reshape(-1, 3),
            link_bounds=np.array(link_bounds),
            width=1 if joint or not examples else len(examples[0]),
            least_window=self.short_window if has_windows else 0,
        )

    def _tokenized(self, passages: Iterator[Passage]) -> Iterator[Tokenized]:
        while some := list(itertools.islice(passages, _TEXTS_AT_ONCE)):
            texts = [self.prompt + passage.text for passage in some]
            encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False)
            for passage, encoding in zip(some, encodings, strict=True):
                words = overlapping(encoding.offsets, passage.spans, len(self.prompt))
                text = Tokenized(encoding.ids, words)
                if passage.marks:
                    text = with_markers(text, passage.marks, self.markers, self.capacity(1))
                yield text

    def _windows(self, lengths: Sequence[int], by_window: bool) -> list[Sequence[slice]]:
        """Returns, for each sequence, the part of each of its texts that it holds.

        In a pair, a short text is repeated beside every window of a long one.
        """
        capacity = self.capacity(len(lengths))
        if sum(lengths) <= capacity:
            return [[slice(None)] * len(lengths)]
        capacities = [capacity - (self._window - self.short_window) if by_window else capacity]
        if len(lengths) == 2:
            first = min(lengths[0], max(capacity // 2, capacity - lengths[1]))
            capacities, longer = [first, capacity - first], int(lengths[1] >= lengths[0])
            if by_window:  # Any shorter, and most of the time would go to the repeated text.
                capacities[longer] = min(
                    capacities[longer], max(_SHORT_WINDOW, capacities[1 - longer])
                )
        by_text = list(map(sliding_windows, lengths, capacities))
        if len(by_text) == 1:
            return list(zip(*by_text, strict=True))
        few, many = sorted(by_text, key=len)
        pairs = [
            (few[(place * len(few) // len(many) + shift) % len(few)], window)
            for place, window in enumerate(many)
            for shift in range(min(len(few), _MOST_CROSSED) if by_window else 1)
        ]
        return [pair if few is by_text[0] else pair[::-1] for pair in pairs]

    def _template(self, texts: int) -> list[_Slot]:
        """Reads the special pieces around one or two texts off the tokenizer's own output."""
        probe = self._tokenizer.encode("a", "a" if texts == 2 else None)
        slots = (
            _Slot(text, id if text is None else 0, token_type)
            for text, id, token_type in zip(
                probe.sequence_ids, probe.ids, probe.type_ids, strict=True
            )
        )
        template: list[_Slot] = []
        for slot in slots:
            if slot.text is None or template[-1:] != [slot]:
                template.append(slot)
        return template


def sliding_windows(length: int, capacity: int) -> list[slice]:
    """Covers a text with windows that overlap by a quarter or more. The last one is full too.

    >>> [(window.start, window.stop) for window in sliding_windows(9, 4)]
    [(0, 4), (3, 7), (5, 9)]
    """
    if length <= capacity:
        return [slice(0, length)]
    starts = [*range(0, length - capacity, capacity - capacity // 4), length - capacity]
    return [slice(start, start + capacity) for start in starts]


def overlapping(pieces: Sequence[Span], words: Sequence[Span], shift: int) -> list[Sequence[int]]:
    """Returns the words that share a character with each piece. The pieces start `shift` late.

    >>> overlapping([(0, 3), (3, 4), (4, 5)], [(0, 2), (2, 5)], 0)  # isn ' t, and is n't
    [[0, 1], [1], [1]]
    """
    by_piece: list[Sequence[int]] = []
    real = [
        (word, start + shift, end + shift) for word, (start, end) in enumerate(words) if start < end
    ]
    first = 0
    for start, end in pieces:
        while first < len(real) and real[first][2] <= start:
            first += 1
        last = first
        while last < len(real) and real[last][1] < end:
            last += 1
        by_piece.append([word for word, _, _ in real[first:last]] if start < end else [])
    return by_piece
