"""The contract between the service and its interfaces. `test_contract.py` runs it."""
