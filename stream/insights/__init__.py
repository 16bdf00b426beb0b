"""Analyses of closed sessions that are computed on demand: funnels, contrasts and comparisons."""
