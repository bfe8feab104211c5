"""The rules of a tree. Each is a function of a transaction, so any process can apply it."""
