"""Holds a real model of each family to PyTorch's last states. It downloads about 4 GB.

python tools/checks/check_transformers.py [NAME ...]
"""

import sys
from unittest import mock

import jax
import numpy as np
import torch
import transformers

import depcnn_jax

TOLERANCE = 1e-4
MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "sentence-transformers/all-mpnet-base-v2",
    "answerdotai/ModernBERT-base",
]
TEXTS = [
    "Why isn't my card working?",
    "The naïve reviewer gave it 3.5 stars 🙂",
    "Wo ist mein Paket? 我的包裹在哪里",
    " ".join(f"Sentence {n} makes this longer than a local window." for n in range(15)),
]


def our_states(name: str, dtype: str) -> np.ndarray:
    ours = depcnn_jax.load_transformer(name)
    vectors, pieces = ours.pack(TEXTS)
    inputs = jax.tree.map(lambda x: np.asarray(x, dtype), ({"params": ours.params}, vectors))
    with jax.default_matmul_precision("highest"), jax.enable_x64(dtype == "float64"):
        states = np.asarray(jax.jit(ours.module.apply)(*inputs, pieces))
    return np.vstack([states[np.ravel(pieces.segments) == n] for n in range(len(TEXTS))])


@torch.no_grad()
def their_states(name: str, dtype: str) -> np.ndarray:
    """PyTorch tokenizes for itself, and reads each text alone."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, dtype=dtype).eval()
    outputs = (model(**tokenizer(text, return_tensors="pt")) for text in TEXTS)
    return np.vstack([output.last_hidden_state[0] for output in outputs])


def agrees(name: str) -> bool:
    """A model that magnifies rounding past the tolerance is compared again in float64."""
    theirs = their_states(name, "float32")
    difference = np.abs(our_states(name, "float32") - theirs).max()
    print(f"{name}: {difference:.1e}")
    if difference <= TOLERANCE:
        return True
    with (  # Or `transformers` would still round rotary embeddings to float32.
        mock.patch.object(torch, "float", torch.float64),
        mock.patch.object(torch.Tensor, "float", torch.Tensor.double),
    ):
        exact = their_states(name, "float64")
    difference, rounding = (np.abs(s - exact).max() for s in (our_states(name, "float64"), theirs))
    print(f"  in float64: {difference:.1e}; PyTorch's own float32 is off by {rounding:.1e}")
    return bool(difference <= TOLERANCE)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    failed = [name for name in sys.argv[1:] or MODELS if not agrees(name)]
    sys.exit(f"These differ: {', '.join(failed)}" if failed else 0)
