"""Compare models by tests, criteria and held-out errors."""
