"""Saves and loads fits."""
