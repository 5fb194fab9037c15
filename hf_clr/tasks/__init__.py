"""What a run can train."""
