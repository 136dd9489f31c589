"""Approximations of the likelihood of many rows."""
