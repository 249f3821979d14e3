"""Samplers that rebalance classes."""
