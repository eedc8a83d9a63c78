"""From sums to an Estimate."""
