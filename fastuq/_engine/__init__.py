"""Plain arrays in and out: the C binding, Numba kernels and threads."""
