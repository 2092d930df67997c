"""The paper's tables and figures over one harness, and the benchmark."""
