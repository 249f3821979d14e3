"""A project's labelled rows: its table, its batches, and their split."""
