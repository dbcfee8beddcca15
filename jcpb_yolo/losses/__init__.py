"""Losses and target assignment: pure functions on tensors."""
