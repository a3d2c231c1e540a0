"""`ablate.Supervised`: a task made of ordinary PyTorch data sets."""
