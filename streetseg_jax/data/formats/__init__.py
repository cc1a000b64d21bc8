"""One small reader for each way of storing labels."""
