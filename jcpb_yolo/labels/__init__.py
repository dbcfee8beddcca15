"""Datasets: label formats, folder layouts and splits."""
