"""Using a trained model: scoring files, the HTTP service, and exports."""
