"""depCNN as a good PyTorch user would write it: the benchmark's other side."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from depcnn_jax import Corpus


class TorchDepCNN(nn.Module):
    """depCNN with frozen vectors, on batches that are padded to their longest text."""

    def __init__(
        self,
        vectors: Float[np.ndarray, "words dim"],
        classes: int,
        windows: Sequence[int],
        filters: int,
        max_length: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(torch.tensor(vectors), freeze=True)
        self.depth = nn.Linear(max_length, max_length)
        self.convs = nn.ModuleList(nn.Conv1d(vectors.shape[1], filters, w) for w in windows)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(filters * len(windows), classes)

    def forward(
        self, words: Int[Tensor, "texts longest"], depths: Int[Tensor, "texts max_length"]
    ) -> Float[Tensor, "texts classes"]:
        longest = words.shape[1]
        weights = torch.sigmoid(self.depth(depths.float()))[:, :longest, None]
        inputs = (weights * self.embedding(words)).transpose(1, 2)  # Word 0 is a zero vector.
        real = (words > 0)[:, None]
        pooled = [
            (F.relu(conv(F.pad(inputs, (0, conv.kernel_size[0] - 1)))) * real).max(2).values
            for conv in self.convs
        ]
        return self.output(self.dropout(torch.cat(pooled, 1)))

    def loss(self, words: Tensor, depths: Tensor, labels: Tensor, l2: float) -> Float[Tensor, ""]:
        penalized = [*self.depth.parameters(), *self.output.parameters()]
        penalty = sum(parameter.square().sum() for parameter in penalized) / 2
        return F.cross_entropy(self(words, depths), labels) + l2 * penalty


def pad(corpus: Corpus, max_length: int) -> tuple[Tensor, Tensor]:
    """Returns the whole corpus's words and depths, a row for each text."""
    real = np.arange(max_length)[None] < corpus.lengths[:, None]
    words, depths = np.zeros(real.shape, np.int64), np.full(real.shape, -1)
    words[real], depths[real] = corpus.vector_rows, corpus.depths
    return torch.tensor(words), torch.tensor(depths)


class TorchTrainer:
    """Shuffles, batches and trains with fused Adam."""

    def __init__(
        self,
        model: TorchDepCNN,
        corpus: Corpus,
        labels: Int[np.ndarray, " examples"],
        batch_size: int,
        learning_rate: float,
        l2: float,
    ) -> None:
        self.model, self.batch_size, self.l2 = model, batch_size, l2
        self.words, self.depths = pad(corpus, model.depth.in_features)
        self.lengths, self.labels = torch.tensor(corpus.lengths), torch.tensor(labels)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.Adam(trained, learning_rate, fused=True)

    def run_epoch(self, epoch: int) -> float:
        order = torch.randperm(len(self.labels), generator=torch.Generator().manual_seed(epoch))
        losses = []
        for picks in order.split(self.batch_size):
            words = self.words[picks, : self.lengths[picks].max()]
            loss = self.model.loss(words, self.depths[picks], self.labels[picks], self.l2)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            losses.append(loss.detach())
        return torch.stack(losses).mean().item()
