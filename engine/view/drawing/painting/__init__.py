"""The shapes of a picture that is laid out."""
