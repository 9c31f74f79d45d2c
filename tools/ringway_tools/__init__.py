"""What a person runs: the command line, local swarms and the lab."""
