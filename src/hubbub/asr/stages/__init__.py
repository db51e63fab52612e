"""The stages of the recipe, from features to sequence training."""
