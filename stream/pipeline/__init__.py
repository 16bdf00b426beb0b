"""Stages connected into pipelines, and the results that drivers read from them."""
