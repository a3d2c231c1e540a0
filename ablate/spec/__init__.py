"""What a study plans: its goals, variants and claims. It knows no model or training setting."""
