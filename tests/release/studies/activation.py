def activate(values):
    return values.tanh()
