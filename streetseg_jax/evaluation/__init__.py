"""Scores and reports. NumPy only."""
