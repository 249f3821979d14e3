"""Features and outcomes from the past of entities that recur over time."""
