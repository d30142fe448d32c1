"""What many operators share: base classes, and helpers for type rules and lowerings."""
