"""The passlens engine."""
