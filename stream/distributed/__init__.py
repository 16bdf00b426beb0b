"""The pipeline as tasks that exchange messages, for the Kafka driver. Nothing here does I/O."""
