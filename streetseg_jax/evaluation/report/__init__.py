"""Pages and charts that show what was counted."""
