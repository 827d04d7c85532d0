"""Attention without stored scores, forward and backward."""
