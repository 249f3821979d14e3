"""`RareClassifier`: its steps, folds, calibration and file."""
