"""Over- and under-samplers that rebalance classes, with imbalanced-learn's interface."""
