"""Fitted Q iteration, its regressors and its decision rules."""
