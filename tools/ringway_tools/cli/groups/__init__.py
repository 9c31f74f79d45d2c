"""Process groups: `ringway group`."""
