"""Training: optimizers, learning-rate schedules, the trainer and metrics."""
