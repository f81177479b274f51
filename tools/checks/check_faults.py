"""Checks a full disk, a read-only cache, and flipped bytes in a model folder, on a real run.

    python tools/checks/check_faults.py [--config=quickstart] [FLAG ...]

It needs Linux, where it mounts small disks in a namespace of its own. A fault must end the command
with one line of error, or not hinder it; once it is mended, the same command must give the
predictions of a run that never met it.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import depcnn_jax

SHARES = (0.001, 0.05, 0.2, 0.45, 0.7, 0.97)  # Of the room that a whole run needs.
FLIPS = 8  # In each file.
TEXTS = ["Where is my card?", "Who wrote it, and why?", "zzqx"]


def depcnn(cache: Path, *flags: object) -> str:
    """Returns the command's line of error, or "" if it succeeded."""
    command = [sys.executable, "-m", "depcnn_jax.main", *map(str, flags)]
    environment = os.environ | {"DEPCNN_CACHE_DIR": str(cache)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    last = done.stderr.rstrip().rpartition("\n")[2]
    is_clear = done.returncode == 1 and last.startswith("error: ")
    if "Traceback" in done.stderr or (done.returncode and not is_clear):
        sys.exit(f"No clear error, and status {done.returncode}:\n{done.stderr}")
    return last if done.returncode else ""


def mount(folder: Path, options: str) -> None:
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", folder], check=True)


def files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def expect_same(error: str, workdir: Path, unbroken: Path) -> None:
    recovered, wanted = (folder / "predictions.jsonl" for folder in (workdir, unbroken))
    if error or recovered.read_bytes() != wanted.read_bytes():
        sys.exit(f"{workdir} did not end as the unbroken run did. {error}")


def full_disks(root: Path, flags: list[str]) -> None:
    for place, whole in {"workdir": root / "run", "cache": root / "cache"}.items():
        needed = sum(path.stat().st_size for path in files(whole))
        for share in SHARES if place == "workdir" else SHARES[::2]:
            mount(disk := root / f"{place}{share}", f"size={max(int(share * needed), 4096)}")
            cache, workdir = root / "cache", disk / "run"
            if place == "cache":
                cache, workdir = disk, root / f"run{share}"
            error = depcnn(cache, *flags, f"--workdir={workdir}")
            print(f"A {place} with {share:.1%} of its room: {error or 'no hindrance'}", flush=True)
            mount(disk, "remount,size=4g")
            expect_same(depcnn(cache, *flags, f"--workdir={workdir}"), workdir, root / "run")


def read_only_caches(root: Path, flags: list[str]) -> None:
    (texts := root / "texts.txt").write_text("\n".join(TEXTS))
    for kind in ("empty", "filled"):
        mount(cache := root / kind, "size=4g")
        if kind == "filled":
            shutil.copytree(root / "cache", cache, dirs_exist_ok=True)
        mount(cache, "remount,ro")
        if error := depcnn(cache, "predict", f"--model={root / 'run'}", f"--input={texts}"):
            sys.exit(f"Prediction needs no cache, but: {error}")
        error = depcnn(cache, *flags, f"--workdir={root / kind}-run")
        print(f"A read-only cache, {kind}: {error or 'no hindrance'}", flush=True)
        mount(cache, "remount,rw")
        again = depcnn(cache, *flags, f"--workdir={root / kind}-run")
        expect_same(again, root / f"{kind}-run", root / "run")


def flipped_bytes(model: Path, copy: Path, flips: int = FLIPS) -> tuple[int, int]:
    """Returns how many flips were refused, and how many changed no prediction."""
    wanted, rng, refused, harmless = depcnn_jax.load(model).predict(TEXTS), random.Random(0), 0, 0
    for path in files(shutil.copytree(model, copy)):
        whole = path.read_bytes()
        for place in rng.sample(range(len(whole)), min(flips, len(whole))):
            flipped = bytes([whole[place] ^ 1 << rng.randrange(8)])
            path.write_bytes(whole[:place] + flipped + whole[place + 1 :])
            try:
                loaded = depcnn_jax.load(copy)
            except depcnn_jax.UserError:
                refused += 1
                continue
            if loaded.predict(TEXTS) != wanted:
                sys.exit(f"Byte {place} of {path} changed a prediction")
            harmless += 1
        path.write_bytes(whole)
    return refused, harmless


def main() -> None:
    if sys.argv[1:2] != ["--inside"]:
        unshare = ["unshare", "--map-root-user", "--mount", sys.executable, __file__, "--inside"]
        with tempfile.TemporaryDirectory() as folder:
            sys.exit(subprocess.call([*unshare, folder, *sys.argv[1:]]))
    root, flags = Path(sys.argv[2]), sys.argv[3:] or ["--config=quickstart"]
    flags.append("--config.job.checkpoint_epochs=1")
    if error := depcnn(root / "cache", *flags, f"--workdir={root / 'run'}"):
        sys.exit(error)
    refused, harmless = flipped_bytes(root / "run" / "model", root / "flipped")
    print(f"Flipped bytes: {refused} refused, and {harmless} changed no prediction", flush=True)
    read_only_caches(root, flags)
    full_disks(root, flags)
    print("Every run ended as the unbroken one did.")


if __name__ == "__main__":
    main()
