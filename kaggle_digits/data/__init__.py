"""From the competition's files to a validated `Dataset`."""
