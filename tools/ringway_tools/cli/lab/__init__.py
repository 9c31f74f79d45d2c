"""`ringway lab`: options and output only. The experiments are in `ringway_tools.lab`."""
