"""Handing a model over: the HTTP service, and a folder that runs it elsewhere."""
