"""Reading and describing tables."""
