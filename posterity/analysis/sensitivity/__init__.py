"""Sensitivity of a posterior to its priors."""
