"""`rawmed init`: from a folder of tables to a spec that runs as it is."""
