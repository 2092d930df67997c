"""What a `Classifier` is made of: its record, classes, cameras, and a model for each."""
