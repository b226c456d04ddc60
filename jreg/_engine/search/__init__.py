"""Go through the subsets of the terms, and reduce them to a result."""
