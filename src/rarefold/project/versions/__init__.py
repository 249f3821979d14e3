"""Published models, and the updates that make new ones."""
