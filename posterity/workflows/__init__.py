"""Fitting a model, and predicting from, updating and storing a fit."""
