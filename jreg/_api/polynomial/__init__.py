"""Choose a polynomial's degree."""
