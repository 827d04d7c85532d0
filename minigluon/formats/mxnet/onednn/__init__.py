"""The fused nodes of MXNet's oneDNN backend."""
