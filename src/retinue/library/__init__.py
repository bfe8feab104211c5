"""The Python interface: agents, the runtime and session handles."""
