"""Rule out most of the models below a node at once, from cross-products."""
