"""`${{ … }}`: parsing, checking and evaluating it within a budget."""
