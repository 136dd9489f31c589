"""Many independent fits: one for each group of a table, or for each of several models."""
