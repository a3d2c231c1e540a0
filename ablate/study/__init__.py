"""What should be run: variants, seeds, tuning and stages; and the sweep that trains them."""
