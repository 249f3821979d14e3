"""Keeps what earlier releases offered working: their import paths and their stored formats."""
