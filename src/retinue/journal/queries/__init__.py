"""Named queries, by table. Each is written once, with `?` marks, for both databases."""
