"""The HTTP server. The rules live in plain modules here; `routes/` only parses and renders."""
