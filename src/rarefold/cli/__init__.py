"""The `rarefold` command: its arguments, its subcommands and their output."""
