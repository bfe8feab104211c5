"""One module for each subcommand. Its `command` is what runs."""
