"""Models of spectra: background counts, sources, preprocessing and anomaly detection."""
