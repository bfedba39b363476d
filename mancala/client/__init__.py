"""The Kotlin client: its model files, its searches and its logs."""
