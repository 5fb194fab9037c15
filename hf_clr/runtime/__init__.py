"""Processes and sharded weights."""
