"""Decision rules, missed objects and calibration. NumPy only."""
