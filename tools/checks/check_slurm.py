"""Runs the Slurm scripts of docs/batch-jobs.md under a real Slurm of one node.

    sudo python tools/checks/check_slurm.py

It needs Debian's slurmctld, slurmd, slurm-client, munge and iproute2. They run in namespaces of
their own, with loopback as the only network, and end with this program. The scripts are changed
only in their size, their paths and their config.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "batch-jobs.md"
DEPCNN = f"{sys.executable} -m depcnn_jax.main"
CONFIG = "--config=quickstart --config.train.epochs=30 --config.train.patience=0"
CONFIG += " --config.job.checkpoint_epochs=1"
SLURM = """
ClusterName=check
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={root}/munge.socket,cred_expire=10
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
SlurmctldLogFile={root}/slurmctld.log
SlurmdLogFile={root}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def run(command: str) -> str:
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def wait(until: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 600
    while not until():
        if time.monotonic() > deadline:
            logs = "".join(path.read_text()[-3000:] for path in Path().glob("slurm*.[lo]*"))
            sys.exit(f"{logs}\nGave up waiting for {what}")
        time.sleep(0.5)


def start_slurm(root: Path) -> None:
    (root / "slurm.conf").write_text(SLURM.format(root=root))
    os.environ["SLURM_CONF"] = str(root / "slurm.conf")
    # With no address but 127.0.0.1, the C library would resolve no name for Slurm.
    run("hostname localhost && ip link set lo up && ip address add 127.0.0.2/8 dev lo")
    run("mungekey --create --keyfile=munge.key")
    files = " ".join(f"--{n}-file={root}/munge.{n}" for n in ("key", "pid", "log", "seed"))
    run(f"munged --force --socket={root}/munge.socket {files} && slurmctld && slurmd")
    wait(lambda: "idle" in run("sinfo --noheader"), "the node")


def submit(script: str, name: str) -> str:
    """Returns the job's number."""
    for old, new in {
        r"--nodes=2 --ntasks-per-node=4 --gpus-per-node=4": "--nodes=1 --ntasks-per-node=2",
        r"--array=0-7": "--array=0-1",
        r"/8\b": "/2 --seeds=2",
        r"--config=sst5": CONFIG,
        r"/scratch/sst5\S*": name,
        r"/scratch/": "",
        r"\.venv/bin/depcnn": DEPCNN,
    }.items():
        script = re.sub(old, new, script)
    Path(f"{name}.sh").write_text(script)
    return run(f"sbatch --parsable --output=slurm-{name}.out --open-mode=append {name}.sh").strip()


def finish(name: str) -> str:
    wait(lambda: not run("squeue --noheader"), name)
    return Path(f"slurm-{name}.out").read_text()


def expect(holds: bool, claim: str, log: str) -> None:
    if not holds:
        sys.exit(f"{log}\nIt is not so that {claim}.")
    print(f"Checked: {claim}.", flush=True)


def check(root: Path) -> None:
    os.chdir(root)
    job, array = re.findall(r"```bash\n(#!/bin/bash\n#SBATCH.*?)```", PAGE.read_text(), re.DOTALL)
    start_slurm(root)
    print(run("sinfo --version"), end="")
    run(f"DEPCNN_CACHE_DIR=prepared {DEPCNN} prepare {CONFIG}")

    submit(job, "whole")
    log = finish("whole")
    is_done = Path("whole/metrics.json").exists()
    expect(is_done and "in 2 processes" in log, "two tasks train one run", log)

    number = submit(job, "requeued")
    wait(lambda: [*Path("requeued/checkpoints").glob("0*")], "a checkpoint")
    run(f"scancel --signal=TERM {number}.0")  # As `--signal` does before the time limit.
    log = finish("requeued")
    expect("Resuming after" in log, "after SIGTERM the job is requeued and resumes", log)
    requeued, unbroken = (
        Path(name, "predictions.jsonl").read_bytes() for name in ("requeued", "whole")
    )
    expect(requeued == unbroken, "its predictions are those of the unbroken job", log)

    submit(array, "array")
    log = finish("array")
    lines = Path("array/runs.jsonl").read_text().splitlines()
    is_whole = len(lines) == 4 and "not run" not in Path("array/table.md").read_text()
    expect(is_whole, "an array's two tasks leave one table of all four runs", log)


def main() -> None:
    if sys.argv[1:2] == ["--inside"]:
        return check(Path(sys.argv[2]))
    unshare = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
    with tempfile.TemporaryDirectory() as folder:
        # The shell stays as the first process, which must reap the daemons' children.
        inside = ["bash", "-c", '"$@"; exit $?', "-", sys.executable, __file__, "--inside", folder]
        sys.exit(subprocess.call([*unshare, *inside]))


if __name__ == "__main__":
    main()
