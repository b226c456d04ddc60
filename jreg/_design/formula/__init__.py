"""Turn a formula's text into its response, terms and offsets."""
