"""The parts of the benchmark: the product, its peers, and how both are timed."""
