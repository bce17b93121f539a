"""The statistical core: trees, the choice model, cross-fitting and estimates."""
