"""What each kind of artifact records, as one typed class that names its parents."""
