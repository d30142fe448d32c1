"""The passes that lower the precision of a model, and choose by measurement where not to."""
