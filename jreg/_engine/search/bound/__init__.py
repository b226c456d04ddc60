"""Branch and bound, which rules out models without scoring them."""
