"""Scoring files with a trained model, for `rarefold predict` and `rarefold evaluate`."""
