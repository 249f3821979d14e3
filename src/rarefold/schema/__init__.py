"""A table's schema: its columns and target, how its rows are split, and checks on later rows."""
