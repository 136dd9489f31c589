"""The command line: parses arguments and calls the public API."""

from posterity.cli.app import main

__all__ = ["main"]
