"""N-gram models. Nothing here imports JAX."""
