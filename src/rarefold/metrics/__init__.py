"""Figures of predictions that were held out, with their intervals. No model is needed here."""
