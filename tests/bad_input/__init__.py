"""The table behind test_bad_input.py."""
