"""The ways to run PyTorch, and a short probe that finds the fastest one for a piece of work."""

import contextlib
import ctypes
import dataclasses
import math
import os
import platform
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Int

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FLOAT32, ONEDNN, BFLOAT16 = "float32", "float32 by oneDNN", "bfloat16"
_BATCHES_SORTED_TOGETHER = 50  # As `group_by_length` does in the Trainer of `transformers`.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4

Batches = Sequence[Int[np.ndarray, " _examples"]]
Options = Mapping[str, Sequence[Any]]  # Values for fields of `Tuning`, the likeliest first.


@dataclasses.dataclass(frozen=True)
class Tuning:
    """Settings that change PyTorch's speed, and not its model or optimiser.

    Attributes:
        precision: `BFLOAT16` trains under autocast, and predicts with bfloat16 weights. `ONEDNN`
            lets oneDNN take float32 products from MKL, which is slow on AMD's processors.
        by_length: Whether a batch has texts of like length.
        form: How depCNN convolves, or a transformer attends.
    """

    precision: str = FLOAT32
    by_length: bool = False
    form: str = ""
    threads: int = torch.get_num_threads()
    compiled: bool = False

    def __str__(self) -> str:
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}" * (DEVICE == "cpu")
        grouped, compiled = "grouped by length" * self.by_length, "compiled" * self.compiled
        return ", ".join(filter(None, [self.precision, grouped, self.form, threads, compiled]))

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == BFLOAT16 else torch.float32

    def autocast(self) -> torch.autocast:
        return torch.autocast(DEVICE, torch.bfloat16, self.precision == BFLOAT16)

    def forward(self, module: torch.nn.Module) -> Callable:
        return torch.compile(module, dynamic=True) if self.compiled else module

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Sets the global switches. `high` is TF32 on a GPU, which JAX takes by default."""
        threads, products = torch.get_num_threads(), torch.get_float32_matmul_precision()
        torch.set_num_threads(self.threads)
        torch.set_float32_matmul_precision("high" if self.precision == FLOAT32 else "medium")
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            torch.set_float32_matmul_precision(products)

    def batches(self, lengths: np.ndarray, size: int, work: str) -> Batches:
        """Returns the batches of an `epoch`, or those in which to `predict`."""
        order = np.random.default_rng(0).permutation(len(lengths))
        if self.by_length:
            together = size * _BATCHES_SORTED_TOGETHER if work == "epoch" else len(order)
            order = order[np.lexsort((lengths[order], np.arange(len(order)) // together))]
        return np.split(order, range(size, len(order), size))


class Round(NamedTuple):
    """An epoch, or a pass of prediction.

    Each repeats the same batches. So oneDNN has a kernel for every shape, as late in a long run.
    """

    tuning: Tuning
    lengths: Int[np.ndarray, " examples"]
    batches: Batches
    run_batches: Callable[[Batches], Any]

    def __call__(self) -> Any:
        with self.tuning.applied():
            return self.run_batches(self.batches)

    def estimate(self, to_beat: float) -> float:
        """Returns the round's seconds, from a few batches of evenly spread sizes."""
        batches = sorted(self.batches, key=lambda picks: self.lengths[picks].max())
        count = min(len(batches), max(len(batches) // 16, 3))
        middles = (np.arange(count) + 0.5) / count * len(batches)
        sample = self._replace(batches=[batches[int(middle)] for middle in middles])

        def seconds() -> float:
            return timeit.timeit(lambda: sample(), number=1) * len(batches) / count

        sample()  # This makes the kernels.
        first = seconds()
        return first if first > 1.3 * to_beat else min(first, seconds(), seconds())


def options(forms: Sequence[str], may_compile: bool) -> Options:
    on_cpu, threads = DEVICE == "cpu", Tuning.threads
    return {
        "precision": [BFLOAT16, *[ONEDNN] * on_cpu, FLOAT32],
        "form": forms or [""],
        "by_length": [True, False],
        "threads": sorted({threads, math.ceil(threads / 2), 1} if on_cpu else {threads})[::-1],
        "compiled": [False, *[True] * may_compile],
    }


def fastest(make: Callable[[Tuning], Round], choices: Options) -> tuple[Tuning, dict[str, float]]:
    """Changes one setting at a time, and keeps what is faster. Also returns each try's seconds."""
    best = Tuning(**{field: values[0] for field, values in choices.items()})
    seconds = {best: make(best).estimate(math.inf)}
    for field, values in choices.items():
        for value in values[1:]:
            tried = dataclasses.replace(best, **{field: value})
            seconds[tried] = make(tried).estimate(seconds[best])
            best = min(best, tried, key=seconds.__getitem__)
    return best, {str(tuning): value for tuning, value in seconds.items()}


def tune_process() -> None:
    """Makes the settings that never lose, and that last until the process ends."""
    torch.set_flush_denormal(True)  # As XLA does. Adam's moments of rare words would crawl.
    # oneDNN makes a kernel for each shape, and by default forgets all but 1,024.
    os.environ |= dict.fromkeys(["ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"], "16384")
    if platform.libc_ver()[0] == "glibc":  # Freed tensors' pages are kept, as tcmalloc would.
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0)
