"""Models, the training loop, prediction and evaluation."""
