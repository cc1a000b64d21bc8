"""Data sets, class tables, media and augmentation. NumPy only."""
