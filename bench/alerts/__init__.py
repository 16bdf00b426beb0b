"""The benchmark of alerts and routes. `__main__` has its usage."""
