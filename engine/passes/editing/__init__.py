"""Edits: changes to the signature or the meaning of a model that a user asks for."""
