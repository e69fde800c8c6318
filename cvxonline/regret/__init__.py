"""Measures of a run, and the certificate that holds them against the theorems."""
