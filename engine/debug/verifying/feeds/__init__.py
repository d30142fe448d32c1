"""The inputs that a model is run on: the user's files, and seeded ones."""
