"""What a trial learns and what it is fed, as fingerprints that two sides can be compared by."""
