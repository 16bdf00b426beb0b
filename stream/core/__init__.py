"""The stage contract, keyed state, and the handling of event time."""
