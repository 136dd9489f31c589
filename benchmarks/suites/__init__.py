"""A suite is a module here whose `run()` yields `benchmarks.harness.Row`s."""
