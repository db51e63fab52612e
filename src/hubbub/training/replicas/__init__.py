"""Data-parallel training on replicas, by gossip or all-reduce."""
