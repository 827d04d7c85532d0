"""One package for each kind of device. See `compiler.backend`."""
