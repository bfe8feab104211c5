"""The background process that runs what commands dispatch."""
