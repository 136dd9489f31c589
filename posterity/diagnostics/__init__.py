"""Diagnostics that depend on the draws alone, and on no model."""
