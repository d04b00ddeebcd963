"""CPU kernels in Numba that compiled JAX programs call."""
