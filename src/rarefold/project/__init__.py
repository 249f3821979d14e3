"""A DVC project: its layout, its rows and their split, and how it is made."""
