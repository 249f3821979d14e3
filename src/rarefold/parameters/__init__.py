"""The parameters in `params.yaml`, and the imputers, samplers and classifiers they can name."""
