"""From the workers' receipts to one new version. Start at `finish`."""
