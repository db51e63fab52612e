"""The demo and its synthetic corpus."""
