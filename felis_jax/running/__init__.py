"""Run learners on streams: the driver, lanes over devices, and checkpoints."""
