"""From the user's tables, series and labels to plain arrays, and back."""
