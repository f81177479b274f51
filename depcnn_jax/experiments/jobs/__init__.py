"""What keeps a run on disk: its workdir, lock, checkpoints, defaults and provenance."""
