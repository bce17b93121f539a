"""Off-policy evaluation: propensities, estimators, intervals, diagnostics."""
