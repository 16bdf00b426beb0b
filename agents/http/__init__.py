"""The HTTP server of `watch` and `worker`."""
