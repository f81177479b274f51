"""Runs a script in a real shell, whose `depcnn` and `python` call back into this process.

That spares each command its imports, and lets a test patch what it runs.
"""

import os
import subprocess

_PRELUDE = """
call() {{
  printf '%s\\0' "$@" >&{calls}; echo >&{calls}
  read -r status <&{statuses}
  return $status
}}
depcnn() {{ call depcnn "$@"; }}
python() {{ call python "$@"; }}
"""


def run_script(script, call):
    """Returns the script's status. `call` takes a command's words, and returns its status."""
    (calls, shell_calls), (shell_statuses, statuses) = os.pipe(), os.pipe()
    command = ["bash", "-c", _PRELUDE.format(calls=shell_calls, statuses=shell_statuses) + script]
    with subprocess.Popen(command, pass_fds=(shell_calls, shell_statuses)) as shell:
        os.close(shell_calls)
        os.close(shell_statuses)
        with os.fdopen(calls) as lines, os.fdopen(statuses, "w", buffering=1) as replies:
            for line in lines:
                print(call(*line.split("\0")[:-1]), file=replies)
    return shell.returncode
