"""Operators whose attributes are graphs: branches, loops and custom gradients."""
