"""Arrow and NumPy columns, compiled kernels and threads."""
