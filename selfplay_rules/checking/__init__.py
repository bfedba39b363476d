"""Examining a file of rules: its promises, its length, its speed, and the defaults that suit it."""
