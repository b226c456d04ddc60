"""Read data that comes in chunks, in one pass and without keeping its rows."""
