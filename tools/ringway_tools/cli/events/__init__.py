"""The commands for live and retained events: `pub`, `sub`, `adverts` and `retained`."""
