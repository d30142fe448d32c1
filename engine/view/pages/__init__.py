"""Pages of text and links: those of the inspector, and those that dialogs show."""
