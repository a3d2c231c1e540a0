"""`ablate.scan`: a recurrent step in ordinary PyTorch, compiled for the CPU.

Read it from the top down:

    scan, request, loop       the public function, and the loop that says what it means
    compiled                  from a call to its program, by way of these stages:

    trace, recorder,          run one step and its backward pass, and keep what torch did
      rewrites
    watch, reach, guards      and what Python read, to notice when that changes
    lower, rules/             the graph of one sample: one rule for each operation
      values, indexing, ir    what the rules are written in
      host, totals, draws     what stays in PyTorch: weights, their gradients, random numbers
    simplify, statements,     which values get a buffer, which loops they share, and where they lie
      fuse, plan, layout
    emit/                     machine code, and its cache

    program, autograd         the two passes over a batch
    check, costs              whether the code is right, and whether it is faster
"""
