"""Proposal distributions for independence and importance sampling."""
