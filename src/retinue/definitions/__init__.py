"""What users declare, and reading it from files."""
