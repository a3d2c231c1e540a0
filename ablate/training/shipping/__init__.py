"""What a run needs to be trained on a machine that cannot see the user's files."""
