"""Arguments and messages of the `rarefold` command."""
