"""The encoders as a good PyTorch user would write them.

Each lays out a batch on the host with `batch`, whose first item is the words to look up. `forward`
takes their vectors, and the other items.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

Data = Mapping[str, np.ndarray]
Places = Int[np.ndarray, " nodes"]

# The range of each of a word's places beside two marked spans, and the width of their embeddings.
PLACES = {"path_distance": (0, 5), "span1_distance": (0, 8), "span2_distance": (0, 8)}
PLACES |= {"span1_offset": (-10, 10), "span2_offset": (-10, 10)}
_EMBEDDED = 32


class PaddedDepCNN(nn.Module):
    """Reads batches that are padded to their longest text. Each subclass convolves in its way."""

    def __init__(self, model: Mapping[str, Any], data: Data) -> None:
        super().__init__()
        self.dim, span = data["vectors"].shape[1], model["max_length"]
        self.depth, self.width = nn.Linear(span, span), model["filters"] * len(model["windows"])
        self.lengths, self.widest = np.diff(data["bounds"]), max(model["windows"])
        real = np.arange(span)[None] < self.lengths[:, None]
        self.words, self.depths = np.zeros(real.shape, np.int64), np.full(real.shape, -1, "f")
        self.words[real], self.depths[real] = data["words"][data["vector_rows"]], data["depths"]

    def penalized(self) -> list[nn.Parameter]:
        return [*self.depth.parameters()]

    def batch(self, texts: Int[np.ndarray, " texts"]) -> list[np.ndarray]:
        longest = max(self.lengths[texts].max(), self.widest)
        return [self.words[texts, :longest], self.depths[texts]]


class DepCNN(PaddedDepCNN):
    def __init__(self, model: Mapping[str, Any], data: Data) -> None:
        super().__init__(model, data)
        windows = model["windows"]
        self.convs = nn.ModuleList(nn.Conv1d(self.dim, model["filters"], w) for w in windows)

    def forward(
        self, vectors: Float[Tensor, "texts longest dim"], depths: Float[Tensor, "texts span"]
    ) -> Float[Tensor, "texts width"]:
        longest = vectors.shape[1]
        weights = torch.sigmoid(self.depth(depths))[:, :longest, None]
        inputs = (weights * vectors).transpose(1, 2)  # Padding is a zero vector.
        real = (depths[:, :longest] > 0)[:, None]
        pooled = [
            (conv(F.pad(inputs, (0, conv.kernel_size[0] - 1))) * real).max(2).values
            for conv in self.convs
        ]
        return F.relu(torch.cat(pooled, 1))


class DepCNNByProduct(PaddedDepCNN):
    """Multiplies each word by every column of the kernels at once, and adds the shifted results.

    That is faster than unfolding the windows, and frozen vectors then need no gradient.
    """

    def __init__(self, model: Mapping[str, Any], data: Data) -> None:
        super().__init__(model, data)
        windows = model["windows"]
        # How many filters reach each offset in a window. They are the last, as windows ascend.
        self.sizes = [model["filters"] * sum(w > k for w in windows) for k in range(max(windows))]
        self.kernels = nn.Linear(self.dim, sum(self.sizes), bias=False)
        self.bias = nn.Parameter(torch.zeros(self.width))

    def forward(
        self, vectors: Float[Tensor, "texts longest dim"], depths: Float[Tensor, "texts span"]
    ) -> Float[Tensor, "texts width"]:
        longest = vectors.shape[1]
        weights = torch.sigmoid(self.depth(depths))[:, :longest, None]
        if self.training and not vectors.requires_grad:
            products = weights * self.kernels(vectors)
        else:
            products = self.kernels(weights * vectors)
        sums, *later = products.split(self.sizes, 2)
        for offset, part in enumerate(later, 1):
            sums = sums + F.pad(part, (self.width - part.shape[2], 0, -offset, offset))
        sums = sums + torch.where(depths[:, :longest, None] > 0, 0, -torch.inf).to(sums.dtype)
        if torch.compiler.is_compiling():  # The pool below would compile again for each length.
            return F.relu(sums.max(1).values + self.bias)
        # Of PyTorch's maxima that keep their winners, only this one is vectorised on a CPU.
        pooled = F.max_pool2d(sums[:, None].permute(0, 3, 1, 2), (1, longest))
        return F.relu(pooled.flatten(1) + self.bias)


class OnForests(nn.Module):
    """Reads the texts' trees end to end, with no padding."""

    def __init__(self, model: Mapping[str, Any], data: Data) -> None:
        super().__init__()
        self.dim, self.width, self.data = data["vectors"].shape[1], model["filters"], data
        self.dropout, self.by_word = (
            nn.Dropout(model["embedding_dropout"]),
            model["dropout_by_word"],
        )

    def penalized(self) -> list[nn.Parameter]:
        return [*self.parameters()]

    def looked_up(self, words: Places) -> list[Any]:
        """Returns the words to look up and drop out, and any index from nodes to those."""
        return [*np.unique(words, return_inverse=True)] if self.by_word else [words, None]

    def forest(self, texts: Int[np.ndarray, " texts"]) -> tuple[Places, Places, Places, Places]:
        """Returns each node's place in the corpus, its word, its parent or -1, and its text."""
        data, starts = self.data, self.data["bounds"][texts]
        lengths = data["bounds"][texts + 1] - starts
        segments = np.repeat(np.arange(len(texts)), lengths)
        firsts = (np.cumsum(lengths) - lengths)[segments]
        nodes = starts[segments] + np.arange(len(segments)) - firsts
        parents = np.where(data["parents"][nodes] < 0, -1, data["parents"][nodes] + firsts)
        return nodes, data["words"][data["vector_rows"][nodes]].astype(np.int64), parents, segments


def by_depth(depths: Places, parents: Places) -> tuple[Places, list[int], Places]:
    """Returns the nodes, deepest first; each level's size; and each parent's place in its level."""
    order, sizes = np.argsort(-depths, kind="stable"), np.bincount(depths)[:0:-1]
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return order, sizes.tolist(), places[parents[order]]


def at_nodes(rows: Tensor, index: Tensor | None) -> Tensor:
    return rows if index is None else rows.index_select(0, index)


def pool(features: Tensor, segments: Tensor, texts: int, relu: bool) -> Tensor:
    floor, cells = features.new_zeros(texts, features.shape[1]), segments[:, None]
    return floor.scatter_reduce(0, cells.expand_as(features), features, "amax", include_self=relu)


class DTBCNN(OnForests):
    """One layer and global pooling, with the edges sorted by relation.

    With dropout by word, each distinct word meets the parent kernel once.
    """

    def __init__(self, model: Mapping[str, Any], data: Data, matrices: int = 0) -> None:
        super().__init__(model, data)
        self.parent, matrices = nn.Linear(self.dim, self.width), matrices or model["relations"] + 1
        self.kernels = nn.Parameter(torch.randn(matrices, self.dim, self.width) / self.dim)

    def edges(self, parents: Places, relations: Places) -> list[Any]:
        children = np.flatnonzero(parents >= 0)
        children = children[np.argsort(relations[children], kind="stable")]
        counts = np.bincount(relations[children], minlength=len(self.kernels)).tolist()
        return [children, parents[children], counts]

    def batch(self, texts: Int[np.ndarray, " texts"]) -> list[Any]:
        nodes, words, parents, segments = self.forest(texts)
        edges = self.edges(parents, self.data["relations"][nodes])
        return [*self.looked_up(words), *edges, segments, len(texts)]

    def forward(self, vectors: Float[Tensor, "rows dim"], *rest: Any) -> Tensor:
        index, children, parents, counts, segments, texts = rest
        vectors = self.dropout(vectors)
        groups = vectors.index_select(0, children if index is None else index[children]).split(
            counts
        )
        messages = torch.cat([g @ k for g, k in zip(groups, self.kernels.unbind(), strict=True)])
        features = at_nodes(self.parent(vectors), index).index_add_(0, parents, messages)
        return pool(features, segments, texts, relu=True)


class CTBCNN(DTBCNN):
    """The recursive net, a level at a time, under the same convolution."""

    def __init__(self, model: Mapping[str, Any], data: Data) -> None:
        super().__init__(model, data, matrices=2)
        self.compose = nn.Linear(2 * self.dim, self.dim)

    def batch(self, texts: Int[np.ndarray, " texts"]) -> list[Any]:
        nodes, words, parents, segments = self.forest(texts)
        depths, sides = self.data["depths"][nodes], (np.arange(len(nodes)) > parents) * 1
        is_inner = np.isin(np.arange(len(nodes)), parents)
        first = np.argsort(~is_inner, kind="stable")  # So a level's inner nodes come first.
        order, sizes, slots = by_depth(depths[first], np.argsort(first)[parents[first]])
        order = first[order]
        inner = np.bincount(depths, is_inner)[:0:-1].astype(int).tolist()
        parents = np.where(parents[order] < 0, -1, np.argsort(order)[parents[order]])
        levels = [2 * slots + sides[order], sizes, inner]
        edges = self.edges(parents, sides[order])
        return [words[order], *levels, *edges, segments[order], len(texts)]

    def forward(self, vectors: Float[Tensor, "nodes dim"], *rest: Any) -> Tensor:
        (slots, sizes, inner), states = rest[:3], list[Tensor]()
        below = [None, *slots.split(sizes)]
        for words, count, places in zip(vectors.split(sizes), inner, below, strict=False):
            if places is not None:
                pairs = words.new_zeros(2 * count, self.dim).index_copy(0, places, states[-1])
                words = torch.cat([torch.tanh(self.compose(pairs.view(count, -1))), words[count:]])
            states.append(words)
        return super().forward(torch.cat(states), None, *rest[3:])


class TreeLSTM(OnForests):
    """The child-sum Tree-LSTM, a level at a time. The words' products are taken all at once."""

    def __init__(self, model: Mapping[str, Any], data: Data) -> None:
        super().__init__(model, data)
        self.words = nn.Linear(self.dim, 4 * self.width)
        self.below = nn.Linear(self.width, 3 * self.width, bias=False)
        self.forget = nn.Linear(self.width, self.width, bias=False)

    def batch(self, texts: Int[np.ndarray, " texts"]) -> list[Any]:
        nodes, words, parents, segments = self.forest(texts)
        order, sizes, slots = by_depth(self.data["depths"][nodes], parents)
        roots = segments[order[-sizes[-1] :]]
        return [*self.looked_up(words[order]), slots, sizes, roots, len(texts)]

    def forward(self, vectors: Float[Tensor, "rows dim"], *rest: Any) -> Tensor:
        (index, slots, sizes, roots, texts), width = rest, self.width
        levels = at_nodes(self.words(self.dropout(vectors)), index).split(sizes)
        state = memory = levels[0].new_zeros(0, width)
        for inputs, heads in zip(levels, [slots[:0], *slots.split(sizes)], strict=False):
            gates, forget = inputs.split([3 * width, width], 1)
            kept = torch.sigmoid(forget.index_select(0, heads) + self.forget(state)) * memory
            zeros = gates.new_zeros(len(gates), width)
            into, out, update = (gates + self.below(zeros.index_add(0, heads, state))).chunk(3, 1)
            memory = (torch.sigmoid(into) * torch.tanh(update)).index_add(0, heads, kept)
            state = torch.sigmoid(out) * torch.tanh(memory)
        return pool(state, roots, texts, relu=False)


class Hybrid(OnForests):
    """The encoder of `best`. Each distinct word is projected once."""

    def __init__(self, model: Mapping[str, Any], data: Data) -> None:
        super().__init__(model, data)
        width, layers = self.width, range(model["layers"])
        self.words, self.word_dropout = nn.Linear(self.dim, width), model["word_dropout"]
        self.norms = nn.ModuleList(nn.LayerNorm(width, eps=1e-6) for _ in layers)
        self.convs = nn.ModuleList(nn.Linear(5 * width, 2 * width) for _ in layers)
        self.scales = nn.Parameter(torch.ones(len(layers), 2, model["relations"] + 1, width))

    def batch(self, texts: Int[np.ndarray, " texts"]) -> list[Any]:
        nodes, words, parents, segments = self.forest(texts)
        joined = (segments[1:] == segments[:-1])[:, None].astype("f")
        heads = np.where(parents < 0, len(nodes), parents)
        relations = self.data["relations"][nodes].astype(np.int64)
        return [
            *np.unique(words, return_inverse=True),
            joined,
            heads,
            relations,
            segments,
            len(texts),
        ]

    def forward(self, vectors: Float[Tensor, "distinct dim"], *rest: Any) -> Tensor:
        index, *forest, segments, texts = rest
        features = self.words(self.dropout(vectors)).index_select(0, index)
        return pool(self.convolve(features, forest), segments, texts, relu=False)

    def convolve(self, features: Tensor, forest: list[Tensor], weights: Any = None) -> Tensor:
        joined, heads, relations = forest
        features = F.dropout1d(features, self.word_dropout, self.training)
        scales, joined = self.scales.to(features.dtype), joined.to(features.dtype)
        for norm, conv, (down, up) in zip(self.norms, self.convs, scales, strict=True):
            normed = norm(features) if weights is None else weights * norm(features)
            sent = up.index_select(0, relations) * normed / 2
            seen = [
                normed,
                F.pad(normed[:-1] * joined, (0, 0, 1, 0)),
                F.pad(normed[1:] * joined, (0, 0, 0, 1)),
                down.index_select(0, relations)
                * F.pad(normed, (0, 0, 0, 1)).index_select(0, heads),
                normed.new_zeros(len(normed) + 1, self.width).index_add(0, heads, sent)[:-1],
            ]
            features = features + F.glu(conv(torch.cat(seen, 1)))
        return features


class MarkedHybrid(nn.Module):
    """That encoder on two marked spans. As in this package, their distances are taken beforehand.

    One table holds each place's embedding, and in its last column the logit of its weight.
    """

    def __init__(self, model: Mapping[str, Any], data: Mapping[str, Any]) -> None:
        super().__init__()
        self.hybrid, features = Hybrid(model, data), data["node_features"]
        self.hybrid.words = nn.Linear(self.hybrid.dim + _EMBEDDED, self.hybrid.width)
        self.width = 3 * self.hybrid.width + 2 * self.hybrid.dim
        columns, rows = [], 0
        for name, (low, high) in PLACES.items():
            columns.append(features[name].clip(low, high) - low + rows)
            rows += high - low + 1
        self.places = np.stack(columns, 1).astype(np.int64)
        self.marks = np.stack([features["span1"], features["span2"]], 1)
        self.table = nn.Parameter(0.2 * torch.randn(rows, _EMBEDDED + 1))

    def penalized(self) -> list[nn.Parameter]:
        return self.hybrid.penalized()

    def batch(self, texts: Int[np.ndarray, " texts"]) -> list[Any]:
        nodes, _, _, segments = self.hybrid.forest(texts)
        marked, span = self.marks[nodes].nonzero()
        cells = 2 * segments[marked] + span
        shares = (1 / np.bincount(cells)[cells, None]).astype("f")
        return [*self.hybrid.batch(texts), self.places[nodes], marked, cells, shares]

    def forward(self, vectors: Float[Tensor, "distinct dim"], *rest: Any) -> Tensor:
        (index, *forest, segments, texts, places, marked, cells, shares), hybrid = rest, self.hybrid

        def span_means(rows: Tensor) -> Tensor:
            means = shares.new_zeros(2 * texts, rows.shape[1])
            return means.index_add(0, cells, shares * rows.index_select(0, marked)).view(texts, -1)

        embedded, logits = F.embedding_bag(places, self.table, mode="sum").split(_EMBEDDED, 1)
        words, weights = vectors.index_select(0, index), torch.sigmoid(logits)
        features = hybrid.words(hybrid.dropout(weights * torch.cat([words, embedded], 1)))
        weights = weights.to(features.dtype)
        features = hybrid.convolve(features, forest, weights)
        pooled = pool(weights * features, segments, texts, relu=False)
        return torch.cat([pooled, span_means(words), span_means(features)], 1)


ENCODERS: dict[str, Any] = {"depcnn": DepCNN, "dtbcnn": DTBCNN, "ctbcnn": CTBCNN}
ENCODERS |= {"tree_lstm": TreeLSTM, "hybrid": Hybrid}
DEPCNN_FORMS = {"one product": DepCNNByProduct, "conv1d": DepCNN}
