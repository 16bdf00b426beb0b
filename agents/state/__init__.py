"""The SQLite state file of `watch` and `ship`: checkpoints, restore and migration."""
