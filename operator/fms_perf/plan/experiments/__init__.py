"""What a bisection and the search for a setting share: short comparisons, and the searches that ask for them."""
