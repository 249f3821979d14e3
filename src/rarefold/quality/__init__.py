"""Data checks, through Great Expectations."""
