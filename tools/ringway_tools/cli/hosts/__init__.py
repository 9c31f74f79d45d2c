"""Running hosts and inspecting them: `peer`, `health`, `retire`, `lookup`, `table`, `members`."""
