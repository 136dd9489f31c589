"""Regression with a Gaussian process term."""
