"""The parts of benchmarks/soundness.py."""
