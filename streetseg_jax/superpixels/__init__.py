"""Superpixels, retrieval and the Markov random field. NumPy only."""
