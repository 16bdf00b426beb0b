"""The version of everything that Clicksift stores: the SQLite state and Kafka's records."""

FORMAT_VERSION = 2
"""`stream.migrations` converts each earlier version to this one."""
