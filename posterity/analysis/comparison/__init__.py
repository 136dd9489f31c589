"""Cross-validation and information criteria."""
