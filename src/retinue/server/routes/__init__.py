"""Each module with a `router` adds its routes under /api/v1 and /v1."""
