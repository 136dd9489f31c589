"""The kinds of term in a formula, each with its parameters and default priors."""
