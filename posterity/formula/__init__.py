"""Parses formulas, and encodes tables as design matrices."""
