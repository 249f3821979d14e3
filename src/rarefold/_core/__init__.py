"""Errors, files, numerical helpers and processes, which every other package may use."""
