"""The search for a less disparate PD model."""
