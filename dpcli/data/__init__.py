"""Reading, validating and preparing tables; artifact formats."""
