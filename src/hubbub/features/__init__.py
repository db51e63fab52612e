"""Filter banks, splicing, normalisation and augmentation."""
