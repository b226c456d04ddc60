"""Fit every candidate degree of a polynomial."""
