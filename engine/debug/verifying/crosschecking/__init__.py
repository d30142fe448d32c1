"""Which node a runtime or a device computes differently from the executor."""
