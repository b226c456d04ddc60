"""Refuse data that would give a wrong fit, with an error that names the cause."""
