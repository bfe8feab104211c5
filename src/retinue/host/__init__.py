"""Running turns in this process: owning trees, waiting for outcomes and resuming."""
