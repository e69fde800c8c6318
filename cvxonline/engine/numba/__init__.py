"""`compile=True`. Nothing outside this folder imports Numba."""
