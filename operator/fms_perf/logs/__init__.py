"""Text to measurements."""
