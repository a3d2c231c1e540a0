"""The report's tables, as text that each format lays out."""
