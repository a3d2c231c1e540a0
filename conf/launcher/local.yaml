# Worker processes on this machine. `workers=` or `devices=` says how many.
{}
