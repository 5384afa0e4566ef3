"""What plugs into the stock Trainer."""
