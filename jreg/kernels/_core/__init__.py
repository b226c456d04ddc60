"""Hold the building blocks that the public kernels and the engine share. None is public."""
