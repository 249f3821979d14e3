"""Transformers that impute missing values."""
