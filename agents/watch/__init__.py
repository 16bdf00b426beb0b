"""The `watch` command: follows logs through the pipeline in one process."""
