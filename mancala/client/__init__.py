"""The Kotlin client: its model files, its searches, its logs, and publishing to it."""
