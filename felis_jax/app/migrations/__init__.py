"""Opening what earlier releases stored."""
