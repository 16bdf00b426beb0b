"""The tasks that run on each partition of `lines`, `hits` and `activity`."""
