"""What a model knows about its columns, and how new rows are held against that."""
