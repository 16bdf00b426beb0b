"""The Kafka wire format and message types."""
