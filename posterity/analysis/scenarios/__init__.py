"""Scores hypotheses about a model's covariates against observations."""
