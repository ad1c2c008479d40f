"""The loop that keeps time and takes the turns."""
