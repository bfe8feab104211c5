"""The console's pages. Each module has a `router`, whose paths are under /console."""
