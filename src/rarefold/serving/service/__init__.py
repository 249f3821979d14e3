"""Deploying a model: the HTTP service, and an exported folder that runs it elsewhere."""
