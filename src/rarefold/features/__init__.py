"""From filled columns to the matrix that a classifier takes."""
