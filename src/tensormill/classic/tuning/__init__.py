"""What AutoTVM and auto_scheduler share on their way to `meta_schedule`."""
