"""Compiles each shipped training step for an H100, on a Linux machine that has none.

    pip install --no-deps -t cuda jax-cuda12-plugin==V jax-cuda12-pjrt==V nvidia-cuda-nvcc-cu12
    python tools/checks/compile_for_gpu.py cuda [STEP ...] [--members=32] [--deterministic]

V is JAX's version. A step is an encoder or another recipe, in each of `--dtypes`. The check fails
if the host must drive a loop within a step, or if a scatter retries until no other thread has
written to its place. It measures no time.
"""

import argparse
import functools
import itertools
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

# NVIDIA's figures for the H100 SXM5, under the names of XLA's `GpuDeviceInfoProto`.
H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * 10**9,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{major: 9}",
}
# `blend` has the lazy word table, and `tuned_` puts a trained transformer under an encoder.
OTHER_STEPS = ("blend", "transformer", "tuned_dtbcnn")
_LAUNCH = re.compile(r" (fusion|custom-call|copy|sort)\(")


def loops_of_unknown_length(program: str) -> int:
    loops = [line for line in program.splitlines() if " while(" in line]
    return sum("known_trip_count" not in line for line in loops)


def launches(program: str) -> int:
    """Counts the kernels that one run of an HLO program launches, with each loop's trips."""
    bodies = dict(
        re.findall(r"^(ENTRY|%\S+) [^\n]*\{\n(.*?)^\}", program, re.MULTILINE | re.DOTALL)
    )

    def count(line: str) -> int:
        if " while(" not in line:
            return bool(_LAUNCH.search(line))
        trips = re.findall(r'known_trip_count":\{"n":"(\d+)', line) or [1]
        [body] = re.findall(r"body=(%[\w.-]+)", line)
        return int(trips[0]) * sum(map(count, bodies[body].splitlines()))

    return sum(map(count, bodies["ENTRY"].splitlines()))


def retry_loops(assembly: str) -> int:
    """Counts the compare-and-swap instructions in PTX, each of which stands in a loop."""
    return len(re.findall(r"\batom(?:\.\w+)*\.cas\.", assembly))


def trainer_for(step: str, dtype: str, transformer: str) -> Any:
    import made_up

    config = made_up.config_for(step.removeprefix("tuned_"))
    config.train.dtype = dtype
    if step == "transformer" or step.startswith("tuned_"):
        config.vectors, config.transformer.tune = transformer, True
        return made_up.fine_tuner(config)
    return made_up.trainer(config, *made_up.training_set(config))


def compiled(make_trainer: Callable[[], Any], members: int) -> Any:
    """Returns the program of one compiled call."""
    import jax
    from jax.experimental import topologies

    from depcnn_jax.training import trainer

    fields = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = f'gpu_device_info {{{fields}}} platform_name: "CUDA" dnn_version_info {{major: 9}}'
    topology = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1")
    card = jax.sharding.SingleDeviceSharding(topology.devices[0])

    with mock.patch.object(trainer, "on_accelerator", lambda: True):
        run = make_trainer()
        stack, _ = next(run.stacks(1))
    stack, program = jax.tree.map(lambda array: array[0], stack), run.step.steps
    first = (members,) if members > 1 else ()
    arguments = jax.tree.map(
        lambda array: jax.ShapeDtypeStruct((*first, *array.shape), array.dtype, sharding=card),
        (run.train_state, stack, run.constants),
    )
    count = jax.ShapeDtypeStruct((), "int32", sharding=card)
    program = jax.vmap(program, (0, 0, 0, None)) if first else program
    return jax.jit(program, donate_argnums=0).lower(*arguments, count).compile()


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("plugin", type=Path, help="the folder that has JAX's CUDA plugin")
    options.add_argument("steps", nargs="*")
    options.add_argument("--dtypes", default="float32,bfloat16")
    options.add_argument("--transformer", default="hf:sentence-transformers/all-MiniLM-L6-v2")
    options.add_argument("--members", type=int, default=1, help="the runs to vmap over")
    options.add_argument("--deterministic", action="store_true")
    given = options.parse_args()
    sys.path.append(str(given.plugin.absolute()))
    from depcnn_jax.models.catalog import ENCODERS  # Only now can JAX find its plugin.
    from depcnn_jax.settings import POOLED
    from depcnn_jax.support.gpus import DETERMINISTIC, add_xla_flag

    dump = tempfile.TemporaryDirectory()
    flags = ["--xla_gpu_autotune_level=0", "--xla_gpu_enable_cub_radix_sort=false"]
    flags += [f"--xla_gpu_cuda_data_dir={given.plugin.absolute() / 'nvidia' / 'cuda_nvcc'}"]
    flags += [f"--xla_dump_to={dump.name}", "--xla_dump_hlo_module_re=jit_steps"]
    add_xla_flag(" ".join(flags + [DETERMINISTIC] * given.deterministic))

    print("| step | dtype | kernels | sorts | MB | loops that the host drives | retry loops |")
    print("|---" * 7 + "|")
    steps = given.steps or [*(name for name in ENCODERS if name != POOLED), *OTHER_STEPS]
    faults = 0
    for step, dtype in itertools.product(steps, given.dtypes.split(",")):
        make_trainer = functools.partial(trainer_for, step, dtype, given.transformer)
        program = compiled(make_trainer, given.members)
        text, memory = program.as_text(), program.memory_analysis()
        megabytes = (memory.argument_size_in_bytes + memory.temp_size_in_bytes) / 1e6
        if not (assembly := [*Path(dump.name).glob("*.ptx")]):
            sys.exit("XLA wrote no PTX, so nothing was checked")
        driven = loops_of_unknown_length(text) - 1  # The one over the steps is meant.
        loops = [driven, sum(retry_loops(file.read_text()) for file in assembly)]
        for file in assembly:
            file.unlink()
        faults += sum(loops)
        cells = f"{launches(text):,}", text.count(" sort("), f"{megabytes:,.0f}", *loops
        print(f"| `{step}` | {dtype} | {' | '.join(map(str, cells))} |", flush=True)
    dump.cleanup()
    sys.exit(faults > 0)


if __name__ == "__main__":
    os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
    main()
