"""Split bytes into lines and fields, and parse timestamps. No log format is defined here."""
