"""Array kernels for NumPy and numba, and the PyTensor Op that wraps them."""
