"""Reduce the rows once, and fit given models on what is left."""
