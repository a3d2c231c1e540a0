"""What a study found: its tidy tables, and how they are read, written and merged."""
