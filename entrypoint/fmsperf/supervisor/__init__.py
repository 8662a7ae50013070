"""The trial's first process, which starts the others, passes their records on and stops them."""
