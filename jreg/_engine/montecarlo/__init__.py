"""Repeat a fit or a search on random replicates and resamples."""
