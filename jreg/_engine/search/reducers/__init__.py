"""What a traversal makes of the models that it reaches."""
