"""A simulated ICU cohort of any size. No real person is in it, and its figures are not clinical knowledge."""
