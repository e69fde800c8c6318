"""Numerical minimisation. This is the only package that calls DAQP, HiGHS or a conic solver."""
