"""What every experiment shares: settings, stored cells, training and reports."""
