"""Labels that a teacher model makes, for photos that have boxes or nothing."""
