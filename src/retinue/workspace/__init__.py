"""Where agents work and what confines them: processes, sandboxes, repositories and vaults."""
