"""The search from a good and a bad end to what came between them."""
