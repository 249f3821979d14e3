"""The model, `RareClassifier`: its steps, cross-validation, calibration and file format."""
