"""One package for each kind of device. See `core.backend`."""
