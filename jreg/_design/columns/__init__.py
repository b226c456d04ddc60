"""Turn each term's variables into columns of the design matrix."""
