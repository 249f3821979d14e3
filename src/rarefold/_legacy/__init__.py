"""The loaders of what earlier releases stored."""
