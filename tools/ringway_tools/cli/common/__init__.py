"""What the commands share: options, output, logging, signals and exit statuses."""
