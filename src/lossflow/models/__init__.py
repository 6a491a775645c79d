"""Training, versioning and loading the PD and LGD models."""
