"""Long runs: worker processes, checkpoints and merging."""
