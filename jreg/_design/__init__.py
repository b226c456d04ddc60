"""Turn a formula and a table into terms, rows and columns. Nothing here uses JAX."""
