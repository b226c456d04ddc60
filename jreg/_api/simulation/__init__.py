"""Read a simulation study's arguments, run it and tabulate it."""
