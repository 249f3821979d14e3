"""One module for each stage of `dvc.yaml`, so that each imports only what it uses."""
