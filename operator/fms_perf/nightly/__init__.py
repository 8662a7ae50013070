"""The nightly comparison of a moving tag with a fixed, accepted baseline."""
