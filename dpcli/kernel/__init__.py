"""Which states clinicians treat as alike: screening, random features, training."""
