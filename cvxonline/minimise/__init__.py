"""The minimum of any objective over any set, with its proof."""
