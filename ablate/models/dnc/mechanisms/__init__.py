"""What a trained DNC's memory does, read from its trace: as probes, and as a page of pictures."""
