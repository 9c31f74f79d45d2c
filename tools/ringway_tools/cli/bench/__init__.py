"""`ringway bench`: options and output only. The benchmarks are in `ringway_tools.bench`."""
