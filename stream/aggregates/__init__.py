"""Stages that aggregate closed sessions, and the models derived from their counts."""
