"""The best decisions in hindsight, each with a bracket that the loss itself proves."""
