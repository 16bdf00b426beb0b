"""Decides, with all of a site's traffic in view, which visits count: not robots, and not staff."""
