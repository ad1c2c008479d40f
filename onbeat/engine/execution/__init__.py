"""Workers: claiming steps, executing them and reporting back."""
