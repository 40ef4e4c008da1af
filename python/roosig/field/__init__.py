"""The scan as a Gaussian field. All but `fitted` is plain NumPy."""
