"""Reads PyTorch's tensors, for both the forms and `plankey.torch`, and depends on neither."""
