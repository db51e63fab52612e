"""Graphs for node classification, from tables, arrays and OGB folders."""
