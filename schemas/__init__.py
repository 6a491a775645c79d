"""The config, the output tables and the manifests, each declared once."""
