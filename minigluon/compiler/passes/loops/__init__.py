"""Passes over the bodies of loops and branches."""
