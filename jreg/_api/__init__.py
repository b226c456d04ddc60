"""One file per verb, with its result type."""
