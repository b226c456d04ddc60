"""Read the tables and columns that users pass."""
