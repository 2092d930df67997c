"""Learning from real cameras: image files, frame lists, named classes and saved models."""
