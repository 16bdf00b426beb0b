"""The processing logic: deterministic stages that perform no I/O."""
