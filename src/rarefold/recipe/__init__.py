"""Parameters, the methods they name, the pipeline and the saved model."""
