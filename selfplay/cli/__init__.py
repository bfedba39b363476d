"""The `selfplay` command. Each subcommand reads its options, calls the library and prints."""
