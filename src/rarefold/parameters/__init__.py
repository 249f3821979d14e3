"""The keys of `params.yaml`, and the methods that they name."""
