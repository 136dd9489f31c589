"""Reads other programs' draws."""
