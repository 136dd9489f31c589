"""Reads tables, and infers and validates the types of their columns."""
