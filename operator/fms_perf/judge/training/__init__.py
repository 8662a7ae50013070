"""Whether two sides train the same: what they are fed, and what that does to their weights."""
