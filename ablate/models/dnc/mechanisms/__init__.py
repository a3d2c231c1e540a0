"""What a trained DNC's memory does, read from its trace.

`masks`, `links` and `freeing` hold the probes of switches M, S and D. `page` draws the DNC's
sections of the inspection page, with the help of `contents`.
"""
