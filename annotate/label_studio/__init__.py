"""Label Studio: its server, and tasks out and boxes back."""
