"""The one loop that trains every learner under every scheduler. It knows none of them by name."""
