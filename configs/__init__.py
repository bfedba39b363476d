"""The presets, as commented TOML files."""
