"""Everything that touches ROOT: reading a workspace, and RooFit as evaluator and fitter."""
