"""The `ringway` command, and all that only it needs.

cli/     options and output, with a module or a folder for each group of commands
swarm/   the worker processes of a local swarm
web/     the dashboard, the HTTP gateway and the metrics
lab/     experiments and checks under faults, mostly in the simulator
bench/   benchmarks on real UDP
"""
