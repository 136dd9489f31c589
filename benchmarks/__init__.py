"""Posterity beside its peers. Run `python -m benchmarks [SUITE...]` from the repository root."""
