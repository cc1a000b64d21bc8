"""The host side of the superpixel method: SLIC, sampling, retrieval and the MRF. NumPy only."""
