"""The columns of flow tables: their names, meanings and values."""
