"""A project's published model versions, and the updates that make new ones."""
