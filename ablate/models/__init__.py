"""The built-in models, and the compiler that runs a recurrent step as machine code."""
