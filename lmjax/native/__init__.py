"""CPU kernels in Numba that compiled JAX programs call."""

PANEL = 64  # columns of a weight matrix that are stored together; here, so that packing needs no Numba
