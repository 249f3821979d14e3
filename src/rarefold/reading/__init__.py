"""Reading files into typed columns, and writing tables."""
