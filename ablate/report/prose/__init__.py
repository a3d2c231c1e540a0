"""The report's sentences: verdicts, caveats, further findings and the study's claims."""
