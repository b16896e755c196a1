"""Harms of memorisation: reciting training data and hallucinating, also after distillation."""
