"""The mathematics of spectra: background, sources, views and detection."""
