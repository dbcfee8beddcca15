"""Datasets as people have them, images of any size and depth, and training augmentation."""
