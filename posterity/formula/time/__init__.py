"""Converts times to steps, and steps to times."""
