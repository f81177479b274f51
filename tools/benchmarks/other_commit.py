"""Serves this package's side of a row from another commit, by that commit's own benchmark.

benchmark.py starts this in a copy of the commit, with the number of a pipe.
"""

import sys
from multiprocessing.connection import Connection
from pathlib import Path

if __name__ == "__main__":
    sys.path[:1] = [str(Path(folder).absolute()) for folder in (".", "tools", "tools/benchmarks")]
    import benchmark
    import sides

    pipe = Connection(int(sys.argv[1]))
    name, arguments = pipe.recv()
    benchmark.write_task(benchmark.ROWS[name], arguments, Path())
    sides.serve(sides.OURS, benchmark.ROWS[name].work, Path().absolute(), pipe)
