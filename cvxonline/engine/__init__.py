"""Plays the rounds: in a batch, live or compiled."""
