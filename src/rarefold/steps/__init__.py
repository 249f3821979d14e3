"""The parts that a task makes a model of: its steps, its heads, and what is read from them."""
