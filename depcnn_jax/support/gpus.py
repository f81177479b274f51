"""What an NVIDIA GPU needs before JAX starts. Importing this does not import JAX."""

import logging
import os
import subprocess
import sys
from importlib.util import find_spec

from jaxlib.version import __version_info__ as _JAXLIB

log = logging.getLogger(__name__)

DETERMINISTIC = "--xla_gpu_deterministic_ops=true"
_NATIVE_ADDS = "-nvptx-allow-ftz-atomics"
_FIRST_SLOW, _LAST_SLOW = (0, 10, 2), (0, 11, 0)
_CUDA_PLUGINS = ("jax_cuda12_plugin", "jax_cuda13_plugin")
_DEVICE_FILES = ("/dev/nvidia0", "/dev/nvidiactl", "/dev/dxg")  # Those that JAX looks for.
_CUDA13_DRIVER, _CUDA13_CAPABILITY = 580, 7.5


def add_xla_flag(flag: str) -> None:
    """XLA reads its flags once, when its backend starts."""
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flag}".strip()


def use_native_adds() -> None:
    """Keeps a float32 scatter-add from compiling to a retry loop, in the versions where it does.

    The loop is hundreds of times slower where indices repeat, as those of heads and words do
    (https://github.com/jax-ml/jax/issues/38806). The native add flushes subnormals to zero.
    """
    flags = os.environ.get("XLA_FLAGS", "").strip()
    is_file = flags and not flags.startswith("--")  # XLA then reads the flags from that file.
    is_slow = _FIRST_SLOW <= _JAXLIB[:3] <= _LAST_SLOW and any(map(find_spec, _CUDA_PLUGINS))
    if not is_slow or _NATIVE_ADDS in flags or is_file:
        return
    add_xla_flag(f"--xla_backend_extra_options={_NATIVE_ADDS}")
    if _has_started_on_a_gpu():
        log.warning(
            "JAX started before depcnn_jax was imported, so sums over trees will be slow on this "
            "GPU; import depcnn_jax first, or install JAX 0.11.1 or later"
        )


def skip_cuda_checks_without_a_gpu() -> None:
    """Lets a CUDA build of JAX start on a machine with no GPU.

    Its plugin asks the CUDA libraries for their versions, which there fails or crashes the process.
    """
    if any(map(find_spec, _CUDA_PLUGINS)) and not any(map(os.path.exists, _DEVICE_FILES)):
        os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")


def idle_gpu_advice() -> str:
    """Names this machine's GPU and the build of JAX that fits it, or is empty if there is none."""
    names, drivers = _query("name"), _query("driver_version")
    if not (names and drivers):
        return ""
    # Old drivers cannot tell a card's compute capability, and need CUDA 12 in any case.
    capabilities = [float(value) for value in _query("compute_cap") if value[0].isdecimal()]
    advice = "install jax[cuda13]"
    if min(capabilities, default=_CUDA13_CAPABILITY) < _CUDA13_CAPABILITY:
        advice = "CUDA 13 does not run on it, so install jax[cuda12] in place of jax[cuda13]"
    elif int(drivers[0].partition(".")[0]) < _CUDA13_DRIVER:
        advice = f"its driver {drivers[0]} is too old for CUDA 13, so install jax[cuda12]"
    return f"this machine has a GPU ({', '.join(dict.fromkeys(names))}); {advice}"


def _has_started_on_a_gpu() -> bool:
    # This is private, but only versions that are known to have it get here.
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bool(bridge and bridge.backends_are_initialized() and bridge.default_backend() == "gpu")


def _query(field: str) -> list[str]:
    """Returns the field's value for each card."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
    except (subprocess.SubprocessError, OSError):  # Login nodes have the tool and no card.
        return []
    return [line.strip() for line in listing.stdout.splitlines() if line.strip()]
