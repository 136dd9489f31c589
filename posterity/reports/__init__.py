"""Plots and the HTML report. Nothing here computes statistics."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["plots"])
