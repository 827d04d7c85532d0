"""Rewrites of the operators that MXNet lacks, so that it can open our files."""
