"""The LGD candidates."""
