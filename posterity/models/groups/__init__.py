"""Multilevel regression: coefficients that vary by group."""
