"""Evaluating models: confidence intervals, curves, importances and paired comparisons."""
