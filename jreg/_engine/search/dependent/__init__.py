"""Branch and bound among columns with exact dependencies, such as full sets of dummies."""
