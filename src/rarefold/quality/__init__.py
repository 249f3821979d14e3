"""Data quality: a table's profile, advice on its problems, and Great Expectations checks."""
