"""The likelihood as arrays, and fits of many datasets at once."""
