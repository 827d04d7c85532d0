"""Rules that restate operators as those that a GPU has kernels or library calls for."""
