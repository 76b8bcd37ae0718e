"""Where work runs: JAX's devices and compiled programs, and the CPU's threads."""
