"""The command line: a thin front end on the engine. Commands import what they need when they run."""
