"""Importance-sampled toys: the proposal, the pilot run, and the estimate of p."""
