"""The report: one offline page that holds no real record and no protected value."""
