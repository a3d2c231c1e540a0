"""The back end of `ablate.scan` for NVIDIA GPUs, on the same trace, rules and plan as the CPU's.

Read it from the top down:

    program     buffers, the arguments of a launch, and when a kernel is expected to beat the loop
    source      one CUDA kernel for each pass, in which a block takes one sample through time
    loops       how the threads of a block share one statement
    driver      compiles with NVRTC and launches, through the optional package cuda-bindings
"""
