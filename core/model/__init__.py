"""A model: its description, its bundle, and the rule that turns logits into a verdict."""
