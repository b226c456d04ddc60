"""Formula and frame to matrices, terms and rows. Nothing here uses JAX."""
