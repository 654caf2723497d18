"""What `train` does for the PCM score, which detects cancer, and the PCP score, which predicts its course."""
