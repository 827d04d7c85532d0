"""Loops and branches in native code."""
