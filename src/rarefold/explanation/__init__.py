"""Explanations of predictions: Shapley values, and reasons in terms of the user's columns."""
