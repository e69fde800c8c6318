"""Pools of experts. All but `LearnerPool` move their experts together, as the rows of a matrix."""
