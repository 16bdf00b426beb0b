"""The `analyze` command: runs finished logs through the pipeline in one process."""
