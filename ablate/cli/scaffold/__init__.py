"""A first study for a script, from its syntax tree. The script is never run or imported."""
