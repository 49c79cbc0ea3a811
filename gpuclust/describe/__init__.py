"""What a result is like: profiles, diagnostics and the summary."""
