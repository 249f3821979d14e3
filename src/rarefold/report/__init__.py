"""Results to HTML and plots. Nothing here computes a score."""
