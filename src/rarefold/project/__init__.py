"""A DVC project: its files, its data, the pipeline that trains it, and its model versions."""
