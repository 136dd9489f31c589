"""Shrinkage paths, and validation and learning curves."""
