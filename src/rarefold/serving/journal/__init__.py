"""The journal of scored rows: their storage, their part in a history, and their late labels."""
