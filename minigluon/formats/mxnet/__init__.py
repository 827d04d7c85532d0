"""MXNet's symbol and parameter files, of every version."""
