"""The `Learner` contract, inputs and their checks, errors, and the hedge's equations."""
