"""The forms in which a user edits a model. Front ends only show their fields."""
