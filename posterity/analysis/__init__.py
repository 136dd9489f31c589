"""Analyses of fitted models: comparison, checking, effects, forecasts and sensitivity."""
