"""Learners that mix experts, and the parts that they are built from."""

__all__: list[str] = []
