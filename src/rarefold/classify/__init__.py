"""Classifiers, calibration and thresholds."""
