"""The results of a study as tidy tables, and the report folder that stores them."""
