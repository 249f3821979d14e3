"""A project's labelled data: its training table, later batches, and the train/test split."""
