"""Describe, detect and compile log formats, and tokenize blocks of lines with them."""
