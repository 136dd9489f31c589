"""Evaluates PyTensor graphs on batches of points."""
