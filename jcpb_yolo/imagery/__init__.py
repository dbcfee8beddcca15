"""Pixels: image files and rasters as scenes, and how they are stretched, tiled and drawn on."""
