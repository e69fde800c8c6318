"""A declaration read into programs, and those programs with data."""
