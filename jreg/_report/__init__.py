"""Print results as text and as HTML."""
