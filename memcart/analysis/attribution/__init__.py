"""Attribution of an output to the training pairs that support it, and its test by retraining."""
