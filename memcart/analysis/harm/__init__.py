"""When memorisation harms: reciting and hallucinating, in one model and through distillation."""
