"""Seasonal baselines, CUSUMs and test statistics for binomial rates."""
