"""Implement R's syntax, values, operators and functions, as far as formulas use them."""
