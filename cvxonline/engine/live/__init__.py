"""Runs whose rounds arrive one at a time."""
