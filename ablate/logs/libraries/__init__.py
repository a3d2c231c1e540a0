"""What is known of the libraries that write logs: one module for each."""
