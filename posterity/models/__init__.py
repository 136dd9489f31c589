"""Priors, families, and the model that joins them."""
