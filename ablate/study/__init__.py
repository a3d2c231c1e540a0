"""What should be run: variants, seeds, tuning and rounds; and the sweep that trains them."""
