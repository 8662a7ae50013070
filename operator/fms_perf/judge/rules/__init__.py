"""The statistics and thresholds that every kind of comparison shares."""
