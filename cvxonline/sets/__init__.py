"""Feasible sets: each gives a projection, a support function, a centre and a diameter."""
