"""Gaussian mixtures: on rows with missing values, learned in batches, and in a PCA subspace."""
