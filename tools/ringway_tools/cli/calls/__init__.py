"""The commands for remote calls: `call` and `serve`."""
