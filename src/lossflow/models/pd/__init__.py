"""The PD candidates."""
