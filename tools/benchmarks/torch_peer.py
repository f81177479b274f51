"""The network and its training as a good PyTorch user would write them: the benchmark's other side.

This imports no JAX, so that its time and memory are its own. `data` holds the arrays of a `Corpus`,
with its `node_features` and the examples' `features` and `labels`. `config` is a config as a dict.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch_encoders import DEPCNN_FORMS, ENCODERS, MarkedHybrid
from torch_tuning import DEVICE, Batches, Round, Tuning

_TEXTS_PER_PREDICTION = 128


class Network(nn.Module):
    """Word vectors, an encoder, and the head for single texts or for duplicates."""

    def __init__(self, config: Mapping[str, Any], data: Mapping[str, Any], form: str) -> None:
        super().__init__()
        model, self.pairs = config["model"], config["task"] == "duplicates"
        table = torch.zeros(int(data["words"].max()) + 1, data["vectors"].shape[1])
        table[data["words"]] = torch.tensor(data["vectors"])
        if model["vector_norm"]:
            table = model["vector_norm"] * F.normalize(table)
        frozen, sparse = model["embedding"] == "static", config["train"]["optimizer"] == "lazy_adam"
        self.embedding = nn.Embedding.from_pretrained(table, frozen, padding_idx=0, sparse=sparse)
        self.second = None
        if model["embedding"] == "multi":
            self.second = nn.Embedding.from_pretrained(table.clone())
        has_spans = config["task"] == "classify_spans"
        encoder = MarkedHybrid if has_spans else ENCODERS[model["encoder"]]
        self.encoder = DEPCNN_FORMS.get(form, encoder)(model, data)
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
    """Trains with fused Adam, or with `SparseAdam` for a lazy table."""

    def __init__(self, config: Mapping[str, Any], data: Mapping[str, Any], tuning: Tuning) -> None:
        self.network = network = Network(config, data, tuning.form).to(DEVICE)
        self.tuning, self.forward = tuning, tuning.forward(network)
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

    def round(self, work: str) -> Round:
        lengths = np.diff(self.data["bounds"]).reshape(len(self.data["labels"]), -1).max(1)
        size, run = self.settings["batch_size"], self.train
        if work == "predict":
            self.network.to(self.tuning.dtype)
            size, run = _TEXTS_PER_PREDICTION, self.predict
        return Round(self.tuning, lengths, self.tuning.batches(lengths, size, work), run)

    def train(self, batches: Batches) -> Any:
        """Returns the steps' mean loss, without the L2 term."""
        self.network.train()
        labels, losses = self.data["labels"], []
        for picks in batches:
            loss = F.cross_entropy(self._logits(picks), self._tensor(labels[picks]).long())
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
    def predict(self, batches: Batches) -> Float[np.ndarray, "examples classes"]:
        """Returns the logits, in the examples' order."""
        self.network.eval()
        logits = torch.cat([*map(self._logits, batches)])
        return logits.cpu().numpy()[np.concatenate(batches).argsort()]

    def _logits(self, picks: Int[np.ndarray, " examples"]) -> Float[Tensor, "examples classes"]:
        texts = (2 * picks[:, None] + [0, 1]).ravel() if self.network.pairs else picks
        batch = [self.data["features"][picks], *self.network.encoder.batch(texts)]
        with self.tuning.autocast():
            return self.forward(*map(self._tensor, batch)).float()

    def _tensor(self, value: Any) -> Any:
        return torch.from_numpy(value).to(DEVICE) if isinstance(value, np.ndarray) else value
