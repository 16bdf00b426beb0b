"""The settings file, one module for each of its tables. `pipeline.Settings` is the root."""
