"""The verbs that search the subsets of a formula's terms."""
