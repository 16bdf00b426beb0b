"""Benchmarks. docs/performance.md describes how to run them, and their results."""
