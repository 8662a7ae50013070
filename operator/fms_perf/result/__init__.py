"""The one model of what a run found, behind every output format."""
