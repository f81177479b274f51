"""The recipe `transformer` in PyTorch and `transformers`.

As in this package, the table of piece vectors is frozen, and attention weights have no dropout.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from jaxtyping import Float
from torch_tuning import DEVICE, Batches, Round, Tuning

ATTENTIONS = {"fused attention": "sdpa", "plain attention": "eager"}
_TEXTS_PER_PREDICTION = 64


class TransformerPeer:
    """Pads each batch to its longest text. `data` holds the `texts` and their `labels`."""

    def __init__(self, config: Mapping[str, Any], data: Mapping[str, Any], tuning: Tuning) -> None:
        name, self._train = config["vectors"].removeprefix("hf:"), config["train"]
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._tokenizer.backend_tokenizer.no_padding()
        self._tuning, self._texts = tuning, data["texts"]
        self._ids, self._labels = self._tokenized(self._texts), torch.tensor(data["labels"]).long()
        encoder = transformers.AutoModel.from_pretrained(
            name,
            add_pooling_layer=False,
            attn_implementation=ATTENTIONS[tuning.form],
            attention_probs_dropout_prob=0.0,
            hidden_dropout_prob=config["transformer"]["dropout"],
        )
        encoder.get_input_embeddings().requires_grad_(False)
        self._encoder = tuning.forward(encoder)
        self._head = torch.nn.Linear(encoder.config.hidden_size, int(self._labels.max()) + 1)
        self._model = torch.nn.ModuleList([encoder, self._head]).to(DEVICE)
        self._weights = [weight for weight in self._model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(self._weights, lr=1e-4, fused=True)
        self._averages: list[torch.Tensor] = []

    def round(self, work: str) -> Round:
        lengths, size, run = np.array([*map(len, self._ids)]), self._train["batch_size"], self.train
        if work == "predict":
            self._model.to(self._tuning.dtype)
            size, run = _TEXTS_PER_PREDICTION, self.predict
        return Round(self._tuning, lengths, self._tuning.batches(lengths, size, work), run)

    def train(self, batches: Batches) -> Any:
        """Trains on texts that are already tokenized, and returns the steps' mean loss."""
        self._model.train()
        self._averages = self._averages or [weight.detach().clone() for weight in self._weights]
        return torch.stack([*map(self._step, batches)]).mean().item()

    @torch.inference_mode()
    def predict(self, batches: Batches) -> Float[np.ndarray, "examples classes"]:
        """Goes from strings to probabilities, in the examples' order."""
        self._model.eval()
        texts = ([self._texts[pick] for pick in picks] for picks in batches)
        logits = torch.cat([self._logits(self._tokenized(batch)) for batch in texts])
        return logits.float().softmax(1).cpu().numpy()[np.concatenate(batches).argsort()]

    def _tokenized(self, texts: Sequence[str]) -> list[list[int]]:
        return [text.ids for text in self._tokenizer.backend_tokenizer.encode_batch_fast(texts)]

    def _logits(self, rows: Sequence[list[int]]) -> Float[torch.Tensor, "examples classes"]:
        padding, longest = self._tokenizer.pad_token_id, max(map(len, rows))
        ids = torch.tensor([row + [padding] * (longest - len(row)) for row in rows], device=DEVICE)
        mask = ids != padding
        states = self._encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        pooled = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return self._head(torch.nn.functional.rms_norm(pooled, pooled.shape[1:]))

    def _step(self, picks: np.ndarray) -> torch.Tensor:
        with self._tuning.autocast():
            logits = self._logits([self._ids[pick] for pick in picks])
        loss = torch.nn.functional.cross_entropy(logits.float(), self._labels[picks].to(DEVICE))
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        if decay := self._train["average"]:
            with torch.no_grad():
                torch._foreach_lerp_(self._averages, self._weights, 1 - decay)
        return loss.detach()
