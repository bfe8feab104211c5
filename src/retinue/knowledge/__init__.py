"""What outlasts a session: memories, documents and graphs, and searching them."""
