"""Several processes as one job: joining them, and keeping them in step.

All run the same code. Only the first touches the workdir, and it passes on what it learns there.
With one process, everything here is a plain call.
"""

import collections
import contextlib
import contextvars
import functools
import logging
import os
import pickle
import re
import threading
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from depcnn_jax.support.errors import brief
from depcnn_jax.support.gpus import idle_gpu_advice
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

_EXIT_SECONDS = 10
_P = ParamSpec("_P")
_R = TypeVar("_R")
_alone = contextvars.ContextVar("alone", default=False)


@contextlib.contextmanager
def joined(
    coordinator: str | None, processes: int | None, process_id: int | None, gpus: str | None
) -> Iterator[None]:
    """Joins the job's other processes. What is not given comes from Slurm, MPI or the TPU VM."""
    given = [value is not None for value in (coordinator, processes, process_id)]
    host, _, port = (coordinator or "").rpartition(":")
    if coordinator and not (host and port.isdecimal()):
        raise UserError(f"--coordinator is {coordinator}; write it as HOST:PORT")
    is_one_host = host in ("localhost", "127.0.0.1")
    place_on_host = process_id if is_one_host and processes != 1 else None
    local_gpus = _own_gpus(gpus, place_on_host, processes or 2)
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            local_device_ids=local_gpus,
            cluster_detection_method="deactivate" if all(given) else None,
            # By default JAX listens on every interface, even for a job on one machine.
            coordinator_bind_address=coordinator if is_one_host else None,
        )
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"cannot join the other processes ({brief(error)}); start them with srun or on TPU "
            "VMs, or give each --coordinator=HOST:PORT, --processes and --process_id"
        ) from None
    try:
        yield
    except BaseException as error:
        # At exit JAX waits for the others, which may be waiting for this one in a step.
        status = 130 if isinstance(error, KeyboardInterrupt) else 1
        if isinstance(error, SystemExit) and type(error.code) is int:
            status = error.code
        timer = threading.Timer(_EXIT_SECONDS, os._exit, [status])
        timer.daemon = True
        timer.start()
        raise


def _own_gpus(gpus: str | None, place_on_host: int | None, on_host: int) -> list[int] | None:
    """Returns this process's GPUs by their places among the visible ones, or None for all."""
    if gpus:
        if not re.fullmatch(r"\d+(,\d+)*", gpus):
            raise UserError(f"--gpus is {gpus}; list this process's GPUs from 0, as in 0,1")
        return list(map(int, gpus.split(",")))
    if place_on_host is None or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    # A list that is too short to share was meant for this process alone.
    is_own = visible is not None and len(visible.split(",")) < max(on_host, place_on_host + 1)
    return None if is_own else [place_on_host]


def is_first() -> bool:
    return jax.process_index() == 0


def announce_devices() -> None:
    kinds = collections.Counter(device.device_kind for device in jax.devices())
    names = ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
    processes = f", in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    log.info("Devices: %s%s", names, processes)
    if jax.default_backend() == "cpu" and (advice := idle_gpu_advice()):
        log.warning(
            "JAX runs on the CPU, though %s, and check JAX_PLATFORMS and CUDA_VISIBLE_DEVICES",
            advice,
        )


def largest(*values: int) -> list[int]:
    """Returns the largest that any process has of each value."""
    if jax.process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.int32)).max(0).tolist()


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Makes all processes fail if one does, where the others would wait for it for ever."""
    try:
        yield
    except BaseException as error:
        _agree(str(error) if isinstance(error, UserError) else brief(error))
        raise
    _agree("")


def on_first(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Makes a function run in the first process alone, and gives all its result or its failure."""

    @functools.wraps(function)
    def call(*arguments: _P.args, **options: _P.kwargs) -> _R:
        if jax.process_count() == 1 or _alone.get():
            return function(*arguments, **options)
        with together():
            token = _alone.set(True)
            try:
                result = function(*arguments, **options) if is_first() else None
            finally:
                _alone.reset(token)
        return _broadcast(result, 0)  # type: ignore[return-value]

    return call


def _agree(failure: str) -> None:
    [last_failed] = largest(jax.process_index() if failure else -1)
    if last_failed >= 0 and jax.process_count() > 1:
        message = _broadcast(failure, last_failed)
        if not failure:
            raise UserError(f"process {last_failed}: {message}")


def _broadcast(value: _R, source: int) -> _R:
    sending = jax.process_index() == source
    content = pickle.dumps(value) if sending else b""
    [words] = largest(len(content) // 4 + 1)
    size = 4 * max(1024, 1 << words.bit_length())  # Each size is a program to compile.
    padded = np.frombuffer(content.ljust(size, b"\0"), np.uint32)
    return pickle.loads(np.asarray(multihost_utils.broadcast_one_to_all(padded, sending)).tobytes())
