"""Checks the documented installs. It needs uv (`pip install uv`) and a package index.

python tools/checks/check_installs.py resolve
    Resolves each install for each system, on the oldest and the newest Python, from wheels.
python tools/checks/check_installs.py lowest|newest [--python=PATH] [PYTEST_ARGUMENT ...]
    Runs the tests in a new environment, on the lowest versions that setup.py declares or on
    the newest. The newest JAX needs a newer Python than the lowest does.
"""

import argparse
import itertools
import os
import re
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[2]
PYTHONS = ("3.11", "3.14")
LINUX = "x86_64-manylinux_2_28"
SYSTEMS = (LINUX, "aarch64-apple-darwin", "x86_64-pc-windows-msvc")
LINUX_ONLY = {"tpu"}
FROM_SOURCE = ("promise",)  # Pure Python with no wheel.
UV = [sys.executable, "-m", "uv"]


def documented() -> list[tuple[str, ...]]:
    """Returns the extras of each install in docs/install.md."""
    listed = re.findall(r'"\.\[([\w,]+)\]"', (ROOT / "docs" / "install.md").read_text("utf-8"))
    return [(), *(tuple(extras.split(",")) for extras in dict.fromkeys(listed))]


def requirements(extras: tuple[str, ...]) -> list[str]:
    with mock.patch("setuptools.setup") as setup:
        runpy.run_path(str(ROOT / "setup.py"))
    declared = setup.call_args.kwargs
    return declared["install_requires"] + [r for e in extras for r in declared["extras_require"][e]]


def resolved(wanted: str, system: str, python: str, *options: str) -> subprocess.CompletedProcess:
    command = [*UV, "pip", "compile", "-q", "--no-header", "--no-annotate", "-", *options]
    command += [f"--python-platform={system}", f"--python-version={python}"]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}  # As PyTorch needs.
    return subprocess.run(
        command, input=wanted, env=environment, capture_output=True, text=True, check=False
    )


def fault(extras: tuple[str, ...], system: str, python: str) -> str:
    """pip takes the newest versions even if it must build them, so those must have wheels."""
    wheels = ["--only-binary=:all:", *(f"--no-binary={name}" for name in FROM_SOURCE)]
    done = resolved("\n".join(requirements(extras)), system, python)
    if done.returncode or (done := resolved(done.stdout, system, python, *wheels)).returncode:
        return " ".join(done.stderr.split())[:400]
    cudas = set(re.findall(r"^(?:nvidia-\S+-cu|jax-cuda)(\d+)", done.stdout, re.MULTILINE))
    return f"it mixes CUDA {' and '.join(sorted(cudas))}" if len(cudas) > 1 else ""


def resolve() -> int:
    failures = 0
    for extras, system, python in itertools.product(documented(), SYSTEMS, PYTHONS):
        if system == LINUX or not LINUX_ONLY.intersection(extras):
            failures += bool(cause := fault(extras, system, python))
            print(f".[{','.join(extras)}] {system} {python}: {cause or 'resolves'}", flush=True)
    return failures


def test(versions: str, python: str, arguments: list[str]) -> int:
    resolution = {"lowest": "lowest-direct", "newest": "highest"}[versions]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*UV, "venv", "-q", "--seed", f"--python={python}", folder], check=True)
        executable = str(Path(folder, "Scripts" if sys.platform == "win32" else "bin", "python"))
        # Through pip, whose settings may name an index with PyTorch's far smaller CPU build.
        subprocess.run([executable, "-m", "pip", "install", "-q", "torch==2.13.0"], check=True)
        install = [*UV, "pip", "install", f"--python={executable}", f"--resolution={resolution}"]
        subprocess.run([*install, "-e", ".[dev]"], cwd=ROOT, check=True)
        return subprocess.call([executable, "-m", "pytest", *arguments], cwd=ROOT)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    options.add_argument("check", choices=["resolve", "lowest", "newest"])
    options.add_argument("--python", default=sys.executable)
    given, rest = options.parse_known_args()
    sys.exit(bool(resolve() if given.check == "resolve" else test(given.check, given.python, rest)))


if __name__ == "__main__":
    main()
