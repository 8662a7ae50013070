"""What was measured earlier or elsewhere, without pairing: logs, stored runs and tables."""
