"""Figures with their units, read in the same way in a table's header, a cell and a log line."""
