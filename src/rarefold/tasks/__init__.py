"""What a model is asked to do. Each task is in one module, and other code asks it, not which."""
