# Worker processes on this machine. `workers=` says how many.
{}
