"""`ablate.scan`: a recurrent step in ordinary PyTorch, compiled for a CPU or a GPU.

Read it from the top down:

    scan, loop          the public function, and the Python loop that defines its result
    compiled            finds or builds a call's program, by way of these stages:

    trace, recorder     run one step and its backward pass, and record what torch did
      doubling          on two samples, if the batch has only one
      flow              and which results depend on which arguments
    watch               and which Python objects it read:
      reads, reach      the names in its code, and the objects that they lead to
      understood        which of those it may use
      guards            how a later call notices that they changed
    lower, rules/       build the graph of one sample, with one rule for each operation
      values, ir        what the rules are written in
      host              what stays in PyTorch: weights, their gradients, random numbers
    products, simplify  make the whole graph cheaper to compute
    statements, plan    choose which values get a buffer, which loops they share, and where they lie
      stages            and what is hoisted out of a step, or computed again
    emit/, cuda/        write the code for a CPU or a GPU
    cache               and keep it on disk

    program             runs the two passes over a batch
    autograd            as one node of autograd
    check               and holds them to the loop
"""
