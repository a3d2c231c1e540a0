"""One run: building it, stepping it, evaluating it and picking it up again."""
