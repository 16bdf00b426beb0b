"""Collects a pipeline's results, and formats them for the terminal and the output files."""
