"""The file format of saved results and live runs."""
