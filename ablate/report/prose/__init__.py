"""What a report says in sentences: the answer, its caveats, its findings and the claims."""
