"""What every other layer builds on: errors, intervals, array primitives and protocols."""
