"""Evaluate a formula's variables on a table, for fitting and for prediction."""
