"""Compilation of kernels with numba, and the data structures that kernels share."""
