"""Device-independent passes. `compiler.pipeline` gives their order."""
