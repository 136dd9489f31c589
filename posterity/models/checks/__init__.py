"""Checks that a posterior exists, before sampling."""
