"""The report's figures, drawn with Matplotlib."""
