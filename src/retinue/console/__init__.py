"""The web console: pages that are rendered on the server, over the same rules as the HTTP API."""
