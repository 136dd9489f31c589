"""Least squares, the lasso, quadrature and JIT helpers, on arrays."""
