"""Cards, run directories, checkpoints and native files, in every released format."""
