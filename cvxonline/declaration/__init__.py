"""The user's CVXPY objects and data become a checked, private model."""
