"""The service over a Unix socket, by which commands reach the daemon or their own session."""
