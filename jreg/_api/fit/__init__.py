"""Fit one given model, and draw inferences from it."""
