"""The one reader of the logs that other people's code writes."""
