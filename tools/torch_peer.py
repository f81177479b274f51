"""depCNN and d-TBCNN as a good PyTorch user would write them: the benchmark's other side.

This imports no JAX, so that its time and memory are its own. `data` holds the arrays of a `Corpus`,
with the examples' `features` and `labels`, and `config` is a config as a dict.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

_TEXTS_PER_PREDICTION = 128


class DepCNN(nn.Module):
    """Reads batches that are padded to their longest text."""

    def __init__(self, model: Mapping[str, Any], data: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        dim, span = data["vectors"].shape[1], model["max_length"]
        self.depth = nn.Linear(span, span)
        self.convs = nn.ModuleList(nn.Conv1d(dim, model["filters"], w) for w in model["windows"])
        self.width = model["filters"] * len(self.convs)
        self.lengths = np.diff(data["bounds"])
        real = np.arange(span)[None] < self.lengths[:, None]
        self.words, self.depths = np.zeros(real.shape, np.int64), np.full(real.shape, -1, "f")
        self.words[real], self.depths[real] = data["words"][data["vector_rows"]], data["depths"]

    def penalized(self) -> list[nn.Parameter]:
        return [*self.depth.parameters()]

    def batch(self, texts: Int[np.ndarray, " texts"]) -> list[np.ndarray]:
        return [self.words[texts, : self.lengths[texts].max()], self.depths[texts]]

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


class DTBCNN(nn.Module):
    """One layer and global pooling, on forests with no padding and edges sorted by relation."""

    def __init__(self, model: Mapping[str, Any], data: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        dim, self.width, self.data = data["vectors"].shape[1], model["filters"], data
        self.dropout = nn.Dropout(model["embedding_dropout"])
        self.parent = nn.Linear(dim, self.width)
        self.kernels = nn.Parameter(torch.randn(model["relations"] + 1, dim, self.width) / dim)

    def penalized(self) -> list[nn.Parameter]:
        return [*self.parameters()]

    def batch(self, texts: Int[np.ndarray, " texts"]) -> list[Any]:
        data, starts = self.data, self.data["bounds"][texts]
        lengths = data["bounds"][texts + 1] - starts
        segments = np.repeat(np.arange(len(texts)), lengths)
        firsts = (np.cumsum(lengths) - lengths)[segments]
        nodes = starts[segments] + np.arange(len(segments)) - firsts
        parents, relations = data["parents"][nodes], data["relations"][nodes]
        children = np.flatnonzero(parents >= 0)
        children = children[np.argsort(relations[children], kind="stable")]
        counts = np.bincount(relations[children], minlength=len(self.kernels)).tolist()
        words = data["words"][data["vector_rows"][nodes]].astype(np.int64)
        return [words, children, (parents + firsts)[children], counts, segments, len(texts)]

    def forward(
        self,
        vectors: Float[Tensor, "nodes dim"],
        children: Int[Tensor, " edges"],
        parents: Int[Tensor, " edges"],
        counts: list[int],
        segments: Int[Tensor, " nodes"],
        texts: int,
    ) -> Float[Tensor, "texts width"]:
        vectors = self.dropout(vectors)
        groups = vectors.index_select(0, children).split(counts)
        messages = torch.cat([g @ k for g, k in zip(groups, self.kernels.unbind(), strict=True)])
        features = self.parent(vectors).index_add_(0, parents, messages)
        cells = segments[:, None].expand_as(features)
        floor = features.new_zeros(texts, self.width)  # This is the ReLU.
        return floor.scatter_reduce(0, cells, features, "amax")


class Network(nn.Module):
    """Word vectors, an encoder, and the head for single texts or for duplicates."""

    def __init__(self, config: Mapping[str, Any], data: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        model, self.pairs = config["model"], config["task"] == "duplicates"
        table = torch.zeros(int(data["words"].max()) + 1, data["vectors"].shape[1])
        table[data["words"]] = torch.tensor(data["vectors"])
        frozen, sparse = model["embedding"] == "static", config["train"]["optimizer"] == "lazy_adam"
        self.embedding = nn.Embedding.from_pretrained(table, frozen, padding_idx=0, sparse=sparse)
        self.second = None
        if model["embedding"] == "multi":
            self.second = nn.Embedding.from_pretrained(table.clone())
        self.encoder = DTBCNN(model, data) if model["encoder"] == "dtbcnn" else DepCNN(model, data)
        self.dropout, width = nn.Dropout(model["dropout"]), self.encoder.width
        if self.pairs:
            self.similarity = nn.Parameter(torch.zeros(width, width))
            width += 1 + data["features"].shape[1]
        self.hidden = nn.Sequential()
        if model["hidden"]:
            self.hidden.extend([nn.Linear(width, model["hidden"]), nn.ReLU(), self.dropout])
        self.output = nn.Linear(model["hidden"] or width, int(data["labels"].max()) + 1)

    def penalized(self) -> list[nn.Parameter]:
        return [*self.encoder.penalized(), *self.hidden.parameters(), *self.output.parameters()]

    def forward(
        self, features: Float[Tensor, "examples features"], words: Tensor, *rest: Any
    ) -> Float[Tensor, "examples classes"]:
        vectors = self.embedding(words)
        if self.second:
            vectors = vectors + self.second(words)
        joined = self.dropout(self.encoder(vectors, *rest))
        if self.pairs:
            first, second = joined[::2], joined[1::2]
            matrix = (self.similarity + self.similarity.T) / 2
            score = (first @ matrix * second).sum(1, keepdim=True)
            joined = torch.cat([(first + second) / 2, score, features], 1)
        return self.output(self.hidden(joined))


class Peer:
    """Shuffles, batches and trains with fused Adam, or with `SparseAdam` for a lazy table."""

    def __init__(
        self, config: Mapping[str, Any], data: Mapping[str, np.ndarray], compiled: bool = False
    ) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.network = network = Network(config, data).to(self.device)
        self.forward = torch.compile(network, dynamic=True) if compiled else network
        self.data, self.settings = data, config["train"]
        rate, table = self.settings["learning_rate"], network.embedding.weight
        lazy = [table] if table.requires_grad and network.embedding.sparse else []
        self.trained = [p for p in network.parameters() if p.requires_grad]
        # Adam's weight decay is the gradient of the L2 term, at no cost.
        decayed = network.penalized()
        others = [p for p in self.trained if not any(p is q for q in [*decayed, *lazy])]
        groups = [{"params": decayed, "weight_decay": self.settings["l2"]}, {"params": others}]
        self.optimizers = [torch.optim.Adam(groups, rate, fused=True)]
        self.optimizers += [torch.optim.SparseAdam([p], rate) for p in lazy]
        self.average = [p.detach().clone() for p in self.trained if self.settings["average"]]
        self.steps = 0

    def run_epoch(self, epoch: int) -> float:
        """Returns the steps' mean loss, without the L2 term."""
        self.network.train()
        labels, size, losses = self.data["labels"], self.settings["batch_size"], []
        order = np.random.default_rng(epoch).permutation(len(labels))
        for picks in np.split(order, range(size, len(order), size)):
            loss = F.cross_entropy(self._logits(picks), self._tensor(labels[picks]))
            self.network.zero_grad()
            loss.backward()
            for optimizer in self.optimizers:
                optimizer.step()
            self.steps += 1
            if decay := self.settings["average"]:
                with torch.no_grad():
                    share = (1 - decay) / (1 - decay**self.steps)
                    torch._foreach_lerp_(self.average, self.trained, share)
            losses.append(loss.detach())
        return torch.stack(losses).mean().item()

    @torch.inference_mode()
    def logits(self, by_length: bool = False) -> Float[np.ndarray, "examples classes"]:
        self.network.eval()
        order, size = np.arange(len(self.data["labels"])), _TEXTS_PER_PREDICTION
        if by_length:
            order = np.diff(self.data["bounds"]).reshape(len(order), -1).max(1).argsort()
        parts = map(self._logits, np.split(order, range(size, len(order), size)))
        return torch.cat([*parts]).cpu().numpy()[order.argsort()]

    def _logits(self, picks: Int[np.ndarray, " examples"]) -> Float[Tensor, "examples classes"]:
        texts = (2 * picks[:, None] + [0, 1]).ravel() if self.network.pairs else picks
        batch = [self.data["features"][picks], *self.network.encoder.batch(texts)]
        return self.forward(*map(self._tensor, batch))

    def _tensor(self, value: Any) -> Any:
        return torch.from_numpy(value).to(self.device) if isinstance(value, np.ndarray) else value
