"""Parallel maps, display and file output. Nothing here is statistical."""
