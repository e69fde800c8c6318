"""A second opinion on a run, from plain CVXPY. It uses no atom rule and no short cut."""
