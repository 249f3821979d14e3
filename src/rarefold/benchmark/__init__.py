"""The experiments and result tables of Bellinger, Drummond and Japkowicz (2016), "the paper"."""
