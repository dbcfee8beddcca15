"""A run over many sources: its folder, its outputs and resuming it."""
