"""Which layers of a float16 or quantised model lose its accuracy, and which of a float model would."""
