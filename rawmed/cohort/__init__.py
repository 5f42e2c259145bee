"""Read the tables, select stays, link events, split by person and protect rare values."""
