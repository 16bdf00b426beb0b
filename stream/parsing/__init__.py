"""Parse blocks of log lines into hits.

`parser.LogParser` is the stage. Imports run from `enrichment` to `formats` to `tokenizer` only.
"""
