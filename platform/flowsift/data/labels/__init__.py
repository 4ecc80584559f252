"""Class names, and the rules that give rows their labels."""
