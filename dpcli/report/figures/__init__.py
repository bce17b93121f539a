"""The figures. Each takes arrays and labels that have been through suppression already."""
