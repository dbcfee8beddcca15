"""Commands that need no model, and the demo."""
