"""The subcommands of `selfplay`. Each imports what it needs when it runs, so `--help` is quick."""
