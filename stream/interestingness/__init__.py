"""Which patterns are interesting: beliefs, structure evidence, surprise and clusters."""
