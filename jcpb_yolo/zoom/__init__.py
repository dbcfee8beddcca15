"""Choosing the zoom at which a network sees a scene, and the views that follow from it."""
