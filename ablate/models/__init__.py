"""The built-in models: the DNC and its baselines."""
