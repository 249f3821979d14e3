"""The experiments of Bellinger, Drummond and Japkowicz, and their tables."""
