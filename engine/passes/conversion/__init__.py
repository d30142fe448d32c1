"""Converting a model into the builtins of TFLite and Circle."""
