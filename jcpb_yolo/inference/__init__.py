"""From sources to boxes to files, around any network. Nothing here imports torch or the engine."""
