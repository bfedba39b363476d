"""Trained models as a program uses them, and the shipped Connect Four model."""
