"""One method a file, and the registry of their names."""
