"""A DVC project's files: stages, scaffolding, published models and batches."""
