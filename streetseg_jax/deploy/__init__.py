"""Inference forms that derive from a network's recorded graph."""
