"""What a model learns: classes, the extremes of a number, or background alone."""
