"""Many machines: servers and workers that share the turns of one PostgreSQL store."""
