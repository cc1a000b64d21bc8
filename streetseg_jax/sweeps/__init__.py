"""The trials that a config declares, and their summary."""
