"""Default priors, computed from a penalised pilot fit."""
