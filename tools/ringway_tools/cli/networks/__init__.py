"""The commands for networks and tickets: `init`, `network`, `invite`, `id`, `join` and `cap`."""
