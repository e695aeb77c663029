"""Checks that need models too large for the tests."""
