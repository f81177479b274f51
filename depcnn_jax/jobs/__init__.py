"""All that makes training a batch job: the workdir, its lock, checkpoints, signals and hosts."""
