"""Searches for a few terms among many, which work from the columns' cross-products alone."""
