"""The rules that turn text into numbers, dates and categories."""
