"""What every benchmark needs: processes, databases, seeded history and checks."""
