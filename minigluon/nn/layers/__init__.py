"""The built-in layers, a file per family."""
