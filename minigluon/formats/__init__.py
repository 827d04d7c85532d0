"""MXNet's files. They are parsed as data: loading never runs code."""
