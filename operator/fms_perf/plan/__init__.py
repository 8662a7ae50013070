"""A spec and the trials so far, to the next trials."""
