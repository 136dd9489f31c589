"""Tests of hypotheses about one parameter."""
