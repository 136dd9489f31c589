"""Forecast accuracy and residuals of time series."""
