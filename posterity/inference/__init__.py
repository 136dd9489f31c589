"""Log densities, mode search, proposals and samplers."""
