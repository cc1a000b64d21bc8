"""Flax networks, and the import of pretrained weights."""
