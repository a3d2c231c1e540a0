"""A study's results as tidy tables, and the plan that gives them meaning."""
