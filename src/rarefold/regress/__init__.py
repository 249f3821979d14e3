"""Regressors for a numeric target, and the distribution that is calibrated on their errors."""
