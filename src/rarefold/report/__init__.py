"""Writing results as HTML reports with plots. Nothing here computes a score."""
