"""The `lossflow` command."""
