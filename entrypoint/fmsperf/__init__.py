"""What runs inside the image under test: Python 3.9, the standard library, and what the image has."""
