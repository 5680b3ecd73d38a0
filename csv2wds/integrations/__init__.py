"""Trainers. Each module needs the extra of its name."""
