"""Metrics, paired comparisons and the paper's protocol."""
