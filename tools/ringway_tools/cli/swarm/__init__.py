"""`ringway swarm`: options and output only. `ringway_tools.swarm` runs the processes."""
